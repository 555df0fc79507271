_base_ = [
    "../_base_/datasets/small_folder.py",
    "../_base_/models/small.py",
    "../_base_/schedules/small.py",
]
