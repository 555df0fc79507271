# GLRV from complete generated shapes to partial, noisy ones. It needs no files.
_base_ = "small_folder.py"
data = dict(
    source="complete",
    target="scanned",
    domains=dict(
        complete=dict(type="GeneratedShapes", scanned=False),
        scanned=dict(type="GeneratedShapes", scanned=True),
    ),
    num_points=128,
)
train_dataloader = dict(steps_per_epoch=25)
train_cfg = dict(max_epochs=12, rounds=3)
