_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
train_dataloader = _base_._class_loader
default_hooks = _base_._default_hooks
train_cfg = _base_._train_cfg
train_cfg.update(val_interval=10)  # Validation does not select the checkpoint.
