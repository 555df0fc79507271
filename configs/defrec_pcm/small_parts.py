_base_ = ["../source_only/small_parts.py", "_method.py"]
model = _base_._part_model
model.objectives.defrec.update(widths=[64, 64], min_points=5)
