_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
model.objectives.source.update(split_batch=True)
# With an eighth of the points, cells must be 2.8 times as wide for equal occupancy.
model.objectives.source.transforms.update(
    occlude0=dict(cell=0.048), occlude1=dict(cell=0.062), occlude2=dict(cell=0.099)
)
