_base_ = ["../source_only/dgcnn_folder.py", "_method.py"]
model = _base_._model
