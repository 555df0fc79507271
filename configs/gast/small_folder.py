_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
model.objectives.rotation.update(widths=[128, 64])
model.objectives.location.update(widths=[128, 64], min_points=5, neighbours=8)
train_cfg = _base_._train_cfg
