# Learnable transformation, Table 1: comparison on PointDA-10, with PointNet.
_base_ = "_pointda.py"
# Every row uses the paper's batch size and weight decay.
options = {"train_dataloader.batch_size": 16, "optim_wrapper.optimizer.weight_decay": 5e-4}
methods = {
    "Source only": dict(
        config="source_only/pointnet_pointda_m2s",
        published=dict(m2s=80.2, m2r=43.1, s2m=75.8, s2r=40.7, r2m=63.2, r2s=67.2),
    ),
    "Rotation": dict(
        config="rotation/pointnet_pointda_m2s",
        published=dict(m2s=81.6, m2r=48.2, s2m=64.6, s2r=49.0, r2m=48.0, r2s=63.0),
    ),
    "PointDAN": dict(
        config="pointdan/pointnet_pointda_m2s",
        published=dict(m2s=80.2, m2r=45.3, s2m=71.2, s2r=46.9, r2m=59.8, r2s=66.2),
    ),
    "DefRec": dict(
        config="defrec/pointnet_pointda_m2s",
        published=dict(m2s=80.0, m2r=46.0, s2m=68.5, s2r=41.7, r2m=63.0, r2s=68.2),
    ),
    "DefRec+PCM": dict(
        config="defrec_pcm/pointnet_pointda_m2s",
        published=dict(m2s=81.1, m2r=50.3, s2m=54.3, s2r=52.8, r2m=54.0, r2s=69.0),
    ),
    "Resort": dict(
        config="resort/pointnet_pointda_m2s",
        published=dict(m2s=81.6, m2r=49.7, s2m=73.6, s2r=41.9, r2m=65.9, r2s=68.1),
    ),
    "Learnable": dict(
        config="learnable/pointnet_pointda_{scenario}",
        published=dict(m2s=82.5, m2r=52.7, s2m=73.8, s2r=53.8, r2m=67.4, r2s=69.0),
    ),
}
