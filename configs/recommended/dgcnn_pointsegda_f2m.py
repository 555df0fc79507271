_base_ = ["../source_only/dgcnn_pointsegda_f2m.py", "_method.py"]
model = _base_._part_model
train_dataloader = _base_._part_loader
default_hooks = _base_._hooks
