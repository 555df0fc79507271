_base_ = ["../source_only/dgcnn_folder.py", "_method.py"]
model = _base_._learnable
optim_wrapper = _base_._optim_wrapper
train_dataloader = dict(batch_size=16, source_augment=_base_._crop)
