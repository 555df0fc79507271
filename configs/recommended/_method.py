_labeller = dict(type="TargetStructure")
_model = dict(
    turns=4, reject=dict(), objectives=dict(source=dict(smoothing=0.1, labeller=_labeller))
)
_train_cfg = dict(rounds=6, first_round=0.65)
_intrinsic_data = dict(channels=[dict(type="HeatKernel")])
_part_model = dict(turns=8, objectives=dict(source=dict(smoothing=0.1)))
# `shares` are the relative probabilities of the severities none, weak, medium and strong. Without
# them, they are fitted to the target. `usual` is the prior, which is used where the fit is poor.
_severity_none, _severity_strong = [1, 0, 0, 0], [0, 0, 0, 1]
_anisotropic_scale = dict(
    type="RandomScale", low=0.7, high=1.4, per_axis=True, shares=_severity_strong
)
_isotropic_scale = dict(type="RandomScale", low=0.75, high=1.3, shares=_severity_strong)
_sensor_corruptions = dict(
    clutter=dict(type="Clutter"),
    height=dict(type="SensorHeight", usual=[0, 10, 9, 1]),
    view=dict(type="SensorView", usual=[1, 0.5, 0.5, 8]),
    scan_lines=dict(type="ScanLines", usual=_severity_none),
    edge=dict(type="PictureEdge", usual=[1, 1, 1, 1]),
    fragment=dict(type="Fragment", usual=[7, 1, 1, 1]),
    depth_noise=dict(type="DepthNoise", sigma=0.025, usual=[1, 1, 1, 1]),
    strays=dict(type="Strays", usual=_severity_none),
    leaning=dict(type="RandomTilt", sigma=0.55, clip=0.79, usual=[3, 1, 0, 0]),
)
_target_corruptions = dict(
    stretch=_anisotropic_scale,
    resize=_isotropic_scale,
    edge=dict(type="PictureEdge", shares=[1, 1, 1, 1]),
    fragment=dict(type="Fragment", shares=[7, 1, 1, 1]),
    depth_noise=dict(type="DepthNoise", sigma=0.025, shares=[1, 1, 1, 1]),
)
_class_loader = dict(
    balance=True,
    degrade=dict(
        type="FittedSimulator",
        steps=dict(stretch=_anisotropic_scale, resize=_isotropic_scale, **_sensor_corruptions),
    ),
    adopt=dict(
        given=0.125,
        pseudo=0.5,
        vary=dict(type="FittedSimulator", steps=_target_corruptions, thin=False),
    ),
)
# There is no cropping corruption, because the fit would attribute new poses to it.
_part_corruptions = dict(
    stretch=dict(type="RandomScale", low=0.8, high=1.25, per_axis=True, shares=_severity_strong),
    posing=dict(type="Posing", shares=[1, 1, 1, 2]),
    leaning=dict(type="RandomTilt", sigma=0.55, clip=0.79),
    clutter=dict(type="Clutter"),
    occlusion=dict(type="SelfOcclusion", cell=None, views=3, elevations=[0, 60]),
    noise=dict(type="Jitter", sigma=0.04, clip=None),
    strays=dict(type="Strays"),
)
_part_loader = dict(
    degrade=dict(type="FittedSimulator", steps=_part_corruptions, simulations=768, verify=True)
)
_default_hooks = dict(checkpoints=dict(choose="last"))
