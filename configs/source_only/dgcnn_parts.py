_base_ = [
    "../_base_/datasets/parts.py",
    "../_base_/models/dgcnn_parts.py",
    "../_base_/schedules/pointsegda.py",
]
