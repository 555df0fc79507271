_base_ = ["../source_only/small_parts.py", "_method.py"]
model = _base_._learnable
model.objectives.deform.update(_base_._small_widths, region_points=128)  # a quarter of the points
