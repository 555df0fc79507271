_base_ = "folder.py"
_classes_11 = [
    "bed",
    "cabinet",
    "chair",
    "desk",
    "display",
    "door",
    "shelf",
    "sink",
    "sofa",
    "table",
    "toilet",
]
_classes_9 = ["bag", "bed", "cabinet", "chair", "display", "pillow", "shelf", "sofa", "table"]
data = dict(
    preparation="paper",
    validation="source_test",  # as in MetaSets' code
    num_points=2048,
    stored_points=8192,  # More than num_points, so that every epoch resamples the points.
    domains={
        name: dict(
            type="ClassFolder",
            path=name,
            url=f"https://www.dropbox.com/s/{key}/{name}.zip?dl=1",
            up=up,
            classes=classes,
        )
        for name, key, up, classes in [
            ("modelnet_11", "87rtldo5dxg2q76", "z", _classes_11),
            ("scanobjectnn_11", "kdz2g95yj8kjlfs", "y", _classes_11),
            ("shapenet_9", "n3rbqv2hlb51csm", "y", _classes_9),
            ("scanobjectnn_9", "z0y5c1v9skjcxsb", "y", _classes_9),
        ]
    },
)
train_dataloader = dict(
    steps_per_epoch="shorter",
    augment=dict(
        _delete_=True,
        scale=dict(type="RandomScale", low=0.8, high=1.25),
        turn=dict(type="RandomTurn"),
        tilt=dict(type="RandomTilt", sigma=0.06, clip=0.18),
        shift=dict(type="RandomShift", limit=0.1),
        jitter=dict(type="Jitter", sigma=0.01, clip=0.05),
    ),
)
