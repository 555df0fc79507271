_base_ = "small.py"
# A small validation split is noisy, so less frequent validation selects a better checkpoint.
train_cfg = dict(max_epochs=20, val_interval=4)
