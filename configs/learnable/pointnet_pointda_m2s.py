_base_ = ["../source_only/pointnet_pointda_m2s.py", "_method.py"]
model = _base_._learnable
optim_wrapper = _base_._optim_wrapper
train_dataloader = dict(batch_size=16)
