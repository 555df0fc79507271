_base_ = "../source_only/dgcnn_folder.py"
data = dict(labels_from="target")
