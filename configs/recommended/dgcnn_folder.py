_base_ = ["../source_only/dgcnn_folder.py", "_method.py"]
model = _base_._model
train_dataloader = _base_._class_loader
default_hooks = _base_._default_hooks
train_cfg = _base_._train_cfg
train_cfg.update(val_interval=10)  # Validation does not select the checkpoint.
data = dict(stored_points=4096)  # A single view keeps about a third of the points.
