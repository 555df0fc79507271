_base_ = [
    "../_base_/datasets/folder.py",
    "../_base_/models/pointnext.py",
    "../_base_/schedules/pointda.py",
]
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05))
