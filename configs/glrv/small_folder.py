_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._glrv
# At the paper's weights, the two auxiliary losses reduce this narrow network's accuracy.
model.objectives.scale.update(widths=[128, 64], weight=0.1)
model.objectives.squeeze.update(widths=[64, 64], min_points=10, weight=0.01)
model.objectives.pseudo.update(weight=0.5)
