# The default for classification. At equal cost, more steps are more accurate than more points.
_base_ = "small_folder.py"
data = dict(num_points=128, validate_every=15)
model = dict(
    encoder=dict(widths=[64, 128], global_width=512, k=12, stride=4, frame="heading"),
    head=dict(widths=[256, 128]),
    turns=2,
)
train_dataloader = dict(
    steps_per_epoch=dict(_delete_=True, per_cloud=0.03, minimum=50, maximum=175),
    augment=dict(jitter=dict(sigma=0.005)),
)
train_cfg = dict(max_epochs=40)
optim_wrapper = dict(optimizer=dict(type="SOAP", lr=5e-3, weight_decay=0.1))
default_hooks = dict(preconditioner=dict(type="UpdatePreconditioner"))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR"),
]
