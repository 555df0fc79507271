_base_ = "dgcnn.py"
model = dict(
    encoder=dict(widths=[32, 32, 64], global_width=256, k=16, align=False),
    head=dict(widths=[128, 64], dropout=0.2),
)
