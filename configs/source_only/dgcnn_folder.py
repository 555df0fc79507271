_base_ = [
    "../_base_/datasets/folder.py",
    "../_base_/models/dgcnn.py",
    "../_base_/schedules/pointda.py",
]
