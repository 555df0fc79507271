_base_ = "pointda.py"
train_cfg = dict(max_epochs=200)
