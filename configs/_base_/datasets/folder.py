# Class directories, with the augmentation of PointDA.
data = dict(folder=dict(type="ClassFolder"), num_points=1024, stored_points=2048)
train_dataloader = dict(
    batch_size=32,
    steps_per_epoch="source",
    augment=dict(turn=dict(type="RandomTurn"), jitter=dict(type="Jitter", sigma=0.01, clip=0.02)),
    source_augment=dict(),
)
metric = dict(type="Accuracy")
