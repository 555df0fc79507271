_base_ = ["../source_only/dgcnn_sim2real_m11.py", "_full_size.py"]
model = _base_._glrv
optim_wrapper = _base_._optim_wrapper
train_cfg = _base_._train_cfg
default_hooks = dict(early_stop=None)
