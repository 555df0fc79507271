_transforms = {
    f"{name}{index}": {"type": kind, option: value}
    for name, kind, option, values in [
        ("drop", "DropPatch", "share", [0.24, 0.36, 0.45]),
        ("occlude", "SelfOcclusion", "cell", [0.017, 0.022, 0.035]),
        ("thin", "UnevenDensity", "gate", [1.3, 1.4, 1.6]),
    ]
    for index, value in enumerate(values)
}
_model = dict(
    objectives=dict(source=dict(type="MetaSets", transforms=_transforms, draws=4, inner_lr=3e-4))
)
