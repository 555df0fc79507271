_base_ = ["../source_only/dgcnn_pointsegda_f2m.py", "_method.py"]
model = _base_._part_model
