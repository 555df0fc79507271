_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._learnable
model.objectives.deform.update(_base_._small_widths, region_points=128)  # half of the points
train_dataloader = dict(source_augment=_base_._crop)
