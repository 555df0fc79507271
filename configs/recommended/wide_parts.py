# The default for part segmentation on a CPU.
_base_ = "small_parts.py"
data = _base_._intrinsic_data
data.update(num_points=256)
model = dict(encoder=dict(k=12), trust=dict())
train_dataloader = dict(steps_per_epoch=80)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=6e-3, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR"),
]
