_base_ = ["../source_only/dgcnn_parts.py", "_method.py"]
model = _base_._part_model
