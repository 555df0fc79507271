_base_ = "../_base_/source_free.py"
model = dict(
    objectives=dict(
        information=dict(type="InformationMaximization"),
        pseudo=dict(type="SelfTraining", weight=0.3, labeller=dict(type="NearestCentroid")),
    ),
    phases=dict(main=dict(holds=["heads"])),
)
# An epoch is one pass over the target.
train_dataloader = dict(
    batch_size=64, steps_per_epoch=dict(per_cloud=1 / 64, minimum=1, maximum=10**6)
)
train_cfg = dict(max_epochs=15, rounds=15, first_round=0, val_interval=15)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, nesterov=True, weight_decay=1e-3)
)
param_scheduler = dict(type="InverseDecayLR", by_epoch=False)
