_base_ = "../runtime.py"
train_cfg = dict(max_epochs=150, rounds=15)  # `rounds` applies to self-training only.
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3, weight_decay=5e-5, fused=True))
param_scheduler = dict(type="CosineAnnealingLR")
