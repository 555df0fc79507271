# GLRV's two self-supervised tasks for segmentation. Voting is disabled: it labels entire clouds.
_base_ = ["../source_only/small_parts.py", "_method.py"]
model = _base_._glrv
model.update(classifiers=1)
model.objectives.update(pseudo=None, discrepancy=None)
model.objectives.scale.update(widths=[128, 64])
model.objectives.squeeze.update(widths=[64, 64], min_points=20)
