_base_ = "../_base_/source_free.py"
custom_hooks = [dict(type="EstimateBatchNormStatistics")]
# There is no objective, so the optimizer never steps.
train_dataloader = dict(steps_per_epoch=1)
train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.0))
param_scheduler = None
