_base_ = [
    "../_base_/datasets/folder.py",
    "../_base_/models/pointtransformer.py",
    "../_base_/schedules/pointda.py",
]
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=10, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR"),
]
