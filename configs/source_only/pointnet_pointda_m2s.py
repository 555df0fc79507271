_base_ = [
    "../_base_/datasets/pointda.py",
    "../_base_/models/pointnet.py",
    "../_base_/schedules/pointda.py",
]
data = dict(source="modelnet", target="shapenet")
