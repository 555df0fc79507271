_base_ = ["../source_only/dgcnn_sim2real_m11.py", "_method.py"]
model = _base_._model
train_cfg = dict(max_epochs=200)
train_dataloader = dict(batch_size=64)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
