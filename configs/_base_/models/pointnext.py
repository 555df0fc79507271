# PointNeXt-S, the size that its paper uses for classification.
_base_ = "dgcnn.py"
model = dict(
    encoder=dict(
        _delete_=True,
        type="PointNeXt",
        widths=[32, 64, 128, 256, 512],
        global_width=512,
        k=32,
        radius=0.15,
        radius_scaling=1.5,
    ),
)
