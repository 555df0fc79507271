_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
model.objectives.rotation.update(widths=[128, 64])
