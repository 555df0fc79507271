_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
model.objectives.domain.update(widths=[128, 64])
