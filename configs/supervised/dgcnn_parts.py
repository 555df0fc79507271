_base_ = "../source_only/dgcnn_parts.py"
data = dict(labels_from="target")
