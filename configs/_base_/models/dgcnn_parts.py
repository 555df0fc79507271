_base_ = "dgcnn.py"
model = dict(
    encoder=dict(widths=[[64, 64], [64, 64], 64]),
    head=dict(type="PointHead", widths=[256, 256, 128], dropout=0.5),
)
