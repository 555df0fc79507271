# Table 5: 50 epochs learn the transformation on the source, and 150 train with it as augmentation.
_base_ = "pointnet_pointda_m2s.py"
model = dict(objectives=dict(source=dict(type="LearnedAugmentation", learn_for=0.25), deform=None))
train_cfg = dict(max_epochs=200)
param_scheduler = dict(begin=50)
