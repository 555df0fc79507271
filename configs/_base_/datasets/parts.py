# Directories of clouds with part labels, with the augmentation of PointSegDA.
_base_ = "folder.py"
data = dict(
    folder=dict(type="PartFolder"), target_folder=dict(), num_points=2048, stored_points=4096
)
train_dataloader = dict(batch_size=16)
metric = dict(type="MeanIoU")
