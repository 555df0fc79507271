_base_ = "folder.py"
data = dict(num_points=256, stored_points=1024)
train_dataloader = dict(steps_per_epoch=60)
