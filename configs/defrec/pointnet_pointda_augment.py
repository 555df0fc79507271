# The deformation as augmentation: the baseline in the learnable paper's Table 5.
_base_ = "../source_only/pointnet_pointda_m2s.py"
train_dataloader = dict(source_augment=dict(collapse=dict(type="CollapseRegion", probability=0.5)))
