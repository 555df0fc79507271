_base_ = ["../source_only/dgcnn_folder.py", "_method.py"]
model = _base_._model
train_cfg = dict(_base_._train_cfg, max_epochs=300)
train_dataloader = dict(batch_size=16)
param_scheduler = _base_._restart_scheduler
