_base_ = "small.py"
model = dict(head=dict(type="PointHead", widths=[64, 64], dropout=0.0))
