_base_ = ["../source_only/dgcnn_pointda_m2s.py", "_method.py"]
model = _base_._model
train_dataloader = _base_._class_loader
default_hooks = _base_._default_hooks
train_cfg = _base_._train_cfg
