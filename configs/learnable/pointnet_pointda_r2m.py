_base_ = "pointnet_pointda_m2s.py"
data = dict(source="scannet", target="modelnet")
