_base_ = ["../source_only/dgcnn_sim2real_m11.py", "_method.py"]
model = _base_._model
train_cfg = dict(max_epochs=40)
