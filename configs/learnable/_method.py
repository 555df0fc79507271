# MMEngine lets only one base set a key, so the configs in this directory assign these.
_learnable = dict(
    objectives=dict(
        deform=dict(
            type="DestroyAndRebuild",
            rebuild=1,
            destroy=10,
            regions=2,
            region_points=512,
            shift=0.05,
        ),
    ),
)
_optim_wrapper = dict(optimizer=dict(weight_decay=5e-4))
_crop = dict(crop=dict(type="PlaneCrop", keep=0.735))
_small_widths = dict(widths=[64, 64], deformer_widths=[16, 32])
