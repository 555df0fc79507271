_base_ = "../source_only/dgcnn_sim2real_m11.py"
data = dict(labels_from="target")
