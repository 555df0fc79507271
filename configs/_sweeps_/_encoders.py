# The built-in encoders, at sizes that suit a CPU.
_encoders = dict(
    dgcnn=dict(type="DGCNN", widths=[64, 128], global_width=512, k=12, stride=4, align=False),
    pointnet=dict(type="PointNet", widths=[64, 128], global_width=512, align=False),
    pointnext=dict(type="PointNeXt"),
    pointtransformer=dict(type="PointTransformer"),
)
_overrides = {
    name: {f"model.encoder.{key}": value for key, value in encoder.items()}
    for name, encoder in _encoders.items()
}
