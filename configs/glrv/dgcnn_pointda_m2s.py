_base_ = ["../source_only/dgcnn_pointda_m2s.py", "_full_size.py"]
model = _base_._glrv
optim_wrapper = _base_._optim_wrapper
train_cfg = _base_._train_cfg
default_hooks = dict(early_stop=None)
