_base_ = "dgcnn_sim2real_m11.py"
data = dict(source="shapenet_9", target="scanobjectnn_9")
