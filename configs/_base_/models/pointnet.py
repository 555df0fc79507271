_base_ = "dgcnn.py"
model = dict(
    encoder=dict(_delete_=True, type="PointNet", widths=[64, 64, 64, 128], global_width=1024),
)
