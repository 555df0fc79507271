_base_ = ["../source_only/dgcnn_parts.py", "_method.py"]
data = _base_._intrinsic_data
model = _base_._part_model
model.update(trust=dict())
train_dataloader = _base_._part_loader
default_hooks = _base_._default_hooks
