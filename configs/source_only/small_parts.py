_base_ = [
    "../_base_/datasets/small_parts.py",
    "../_base_/models/small_parts.py",
    "../_base_/schedules/small_parts.py",
]
