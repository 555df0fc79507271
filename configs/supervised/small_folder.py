_base_ = "../source_only/small_folder.py"
data = dict(labels_from="target")
