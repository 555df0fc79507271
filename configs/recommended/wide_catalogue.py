# The default for a source with one model per class. The models are exact, so there is no
# anisotropic scaling, and with units their fits to the crops are the pseudo labels.
_base_ = "wide_folder.py"
data = dict(preparation="crop", stored_points=2048, folder=dict(outer_surface=True))
model = dict(
    encoder=dict(
        _delete_=True,
        type="ViewDGCNN",
        widths=[32, 128],
        global_width=512,
        stride=4,
        frame="heading",
    ),
    reject=dict(kept=0.9, spreads=5.2, margin=1.05),
    head=dict(dropout=0.0),
    objectives=dict(source=dict(labeller=dict(type="GeometricFit"))),
)
default_hooks = dict(catalog=dict(type="MatchCatalog"))
train_cfg = dict(rounds=2, first_round=0, val_interval=40)
_isotropic_scale = dict(type="RandomScale", low=0.98, high=1.02, shares=[0, 0, 0, 1])
_sensor_corruptions = dict(
    resize=_isotropic_scale,
    clutter=dict(type="Clutter"),
    height=dict(type="SensorHeight", usual=[0, 10, 9, 1]),
    view=dict(type="SensorView", nearest=4, farthest=20, margin=0.01, usual=[0, 0, 0, 1]),
    edge=dict(type="PictureEdge", usual=[4, 3, 2, 1]),
    grazing=dict(type="Grazing", most=7, least=1.2, shares=[2, 1, 2, 2]),
    smoothing=dict(type="SmoothedEdges", usual=[2, 1, 1, 1]),
    background=dict(type="MaskBackground", usual=[4, 2, 1, 1]),
    flying=dict(type="FlyingPixels", depth=0.4, usual=[4, 2, 1, 1]),
    depth_noise=dict(type="DepthNoise", sigma=0.05, usual=[1, 2, 2, 1]),
    depth_steps=dict(type="DepthSteps", usual=[3, 1, 1, 1]),
    leaning=dict(type="RandomTilt", sigma=0.55, clip=0.79, usual=[3, 1, 0, 0]),
)
train_dataloader = dict(
    steps_per_epoch=dict(per_cloud=0, per_class=1.75, minimum=75, maximum=400),
    impostors=0.2,
    degrade=dict(_delete_=True, type="FittedSimulator", steps=_sensor_corruptions, simulations=512),
    adopt=dict(
        pseudo=0.2,
        vary=dict(
            steps=dict(
                stretch=None, resize=_isotropic_scale, edge=dict(shares=[4, 2, 1, 0]), fragment=None
            )
        ),
    ),
)
