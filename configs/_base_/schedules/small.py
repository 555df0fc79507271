_base_ = "pointda.py"
# There are few rounds, because errors in the pseudo labels of an undertrained network persist.
train_cfg = dict(max_epochs=30, rounds=3)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
