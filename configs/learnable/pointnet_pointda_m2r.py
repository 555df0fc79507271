_base_ = "pointnet_pointda_m2s.py"
data = dict(source="modelnet", target="scannet")
train_dataloader = dict(source_augment=_base_._crop)
