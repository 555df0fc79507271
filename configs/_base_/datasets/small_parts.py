_base_ = "parts.py"
data = dict(num_points=512, stored_points=2048)
train_dataloader = dict(batch_size=8, steps_per_epoch=50)
