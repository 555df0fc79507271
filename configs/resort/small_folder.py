_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
model.objectives.puzzle.update(widths=[64, 64])
