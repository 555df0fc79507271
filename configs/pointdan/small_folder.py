_base_ = ["../source_only/small_folder.py", "_method.py"]
model = _base_._model
model.encoder.nodes.update(count=16, neighbours=16)  # a quarter of the points
