_base_ = "dgcnn_pointda_m2s.py"
data = dict(source="shapenet", target="modelnet")
