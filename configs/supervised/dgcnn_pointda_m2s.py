_base_ = "../source_only/dgcnn_pointda_m2s.py"
data = dict(labels_from="target")
