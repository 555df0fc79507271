# The default for `pcda train --from CHECKPOINT --target SCANS`. Only the heads are trained.
_base_ = "../_base_/source_free.py"
_labeller = dict(type="GatedRefinement")
model = dict(
    objectives=dict(target=dict(type="Supervised", smoothing=0.1, labeller=_labeller)),
    phases=dict(main=dict(moves=["heads"])),
)
custom_hooks = [dict(type="SelectBatchNormStatistics"), dict(type="StopWithoutLabels")]
train_dataloader = dict(steps_per_epoch=10, adopt=dict(given=0.125, pseudo=0.85))
train_cfg = dict(max_epochs=20, rounds=2, first_round=0, val_interval=100)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3))
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
