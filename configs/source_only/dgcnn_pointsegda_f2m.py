_base_ = [
    "../_base_/datasets/pointsegda.py",
    "../_base_/models/dgcnn_parts.py",
    "../_base_/schedules/pointsegda.py",
]
data = dict(source="faust", target="mit")
