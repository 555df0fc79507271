_base_ = ["../source_only/dgcnn_pointda_m2s.py", "_method.py"]
model = _base_._model
