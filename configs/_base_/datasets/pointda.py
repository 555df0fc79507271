_base_ = "folder.py"
_url = "https://drive.google.com/uc?id=1-LfJWL5geF9h0Z2QpdTL0n4lShy8wy2J"
_classes = [
    "bathtub",
    "bed",
    "bookshelf",
    "cabinet",
    "chair",
    "lamp",
    "monitor",
    "plant",
    "sofa",
    "table",
]
data = dict(
    preparation="paper",
    domains=dict(
        modelnet=dict(type="ClassFolder", path="PointDA_data/modelnet", url=_url),
        shapenet=dict(
            type="ClassFolder",
            path="PointDA_data/shapenet",
            url=_url,
            up="y",
            z_up_classes=["plant"],
        ),
        scannet=dict(
            type="HDF5Folder", path="PointDA_data/scannet", url=_url, up="y", classes=_classes
        ),
    ),
)
train_dataloader = dict(steps_per_epoch="shorter")
