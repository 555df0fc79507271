_base_ = [
    "../_base_/datasets/sim2real.py",
    "../_base_/models/dgcnn.py",
    "../_base_/schedules/pointda.py",
]
data = dict(source="modelnet_11", target="scanobjectnn_11")
optim_wrapper = dict(optimizer=dict(weight_decay=5e-4))  # as in MetaSets' code
