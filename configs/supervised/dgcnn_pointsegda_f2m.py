_base_ = "../source_only/dgcnn_pointsegda_f2m.py"
data = dict(labels_from="target")
