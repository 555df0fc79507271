_base_ = "../source_only/small_parts.py"
data = dict(labels_from="target")
