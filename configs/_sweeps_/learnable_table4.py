# Learnable transformation, Table 4: ablation of the task, the region count and cropping.
_base_ = "_pointda.py"
methods = {
    "None": dict(
        config="learnable/pointnet_pointda_{scenario}",
        options={"model.objectives.deform": None, "train_dataloader.source_augment": None},
        published=dict(m2s=80.2, m2r=43.1, s2m=75.8, s2r=40.7, r2m=63.2, r2s=67.2),
    ),
    "Task": dict(
        config="learnable/pointnet_pointda_{scenario}",
        options={"model.objectives.deform.regions": 1, "train_dataloader.source_augment": None},
        published=dict(m2s=82.6, m2r=48.8, s2m=74.0, s2r=44.7, r2m=63.1, r2s=67.9),
    ),
    "Task, two regions": dict(
        config="learnable/pointnet_pointda_{scenario}",
        options={"train_dataloader.source_augment": None},
        published=dict(m2s=82.5, m2r=47.8, s2m=73.8, s2r=46.2, r2m=67.4, r2s=69.0),
    ),
    "Task, two regions, crop": dict(
        config="learnable/pointnet_pointda_{scenario}",
        published=dict(m2s=82.5, m2r=52.7, s2m=73.8, s2r=53.8, r2m=67.4, r2s=69.0),
    ),
    "DGCNN, task, two regions": dict(
        config="learnable/dgcnn_pointda_{scenario}",
        options={"train_dataloader.source_augment": None},
        published=dict(m2s=82.8, m2r=46.7, s2m=81.7, s2r=51.3, r2m=72.9, r2s=71.7),
    ),
    "DGCNN, task, crop": dict(
        config="learnable/dgcnn_pointda_{scenario}",
        options={"model.objectives.deform.regions": 1},
        published=dict(m2s=80.6, m2r=52.2, s2m=72.1, s2r=50.5, r2m=63.1, r2s=68.4),
    ),
    "DGCNN, task, two regions, crop": dict(
        config="learnable/dgcnn_pointda_{scenario}",
        published=dict(m2s=85.8, m2r=56.3, s2m=81.7, s2r=59.8, r2m=77.9, r2s=79.7),
    ),
}
