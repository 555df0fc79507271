_base_ = ["../source_only/dgcnn_pointsegda_f2m.py", "_method.py"]
model = _base_._learnable
optim_wrapper = _base_._optim_wrapper
train_cfg = dict(max_epochs=150)
