# Learnable transformation, Table 2: comparison on PointDA-10, with DGCNN.
_base_ = "_pointda.py"
# Every row uses the paper's batch size and weight decay.
options = {"train_dataloader.batch_size": 16, "optim_wrapper.optimizer.weight_decay": 5e-4}
methods = {
    "Source only": dict(
        config="source_only/dgcnn_pointda_m2s",
        published=dict(m2s=81.7, m2r=42.9, s2m=72.2, s2r=44.2, r2m=67.3, r2s=65.1),
    ),
    "Rotation": dict(
        config="rotation/dgcnn_pointda_m2s",
        published=dict(m2s=83.0, m2r=51.6, s2m=72.5, s2r=41.0, r2m=67.1, r2s=70.3),
    ),
    "PointDAN": dict(
        config="pointdan/dgcnn_pointda_m2s",
        published=dict(m2s=83.9, m2r=44.8, s2m=63.3, s2r=45.7, r2m=43.6, r2s=56.4),
    ),
    "RS": dict(
        config="rs/dgcnn_pointda_m2s",
        published=dict(m2s=81.5, m2r=35.2, s2m=71.9, s2r=39.8, r2m=61.0, r2s=63.6),
    ),
    "DefRec": dict(
        config="defrec/dgcnn_pointda_m2s",
        published=dict(m2s=83.3, m2r=46.6, s2m=79.8, s2r=49.9, r2m=70.7, r2s=64.4),
    ),
    "DefRec+PCM": dict(
        config="defrec_pcm/dgcnn_pointda_m2s",
        published=dict(m2s=81.7, m2r=51.8, s2m=78.6, s2r=54.5, r2m=73.7, r2s=71.1),
    ),
    "GAST": dict(
        config="gast/dgcnn_pointda_m2s",
        published=dict(m2s=84.8, m2r=59.8, s2m=80.8, s2r=56.7, r2m=81.8, r2s=74.9),
    ),
    "Learnable": dict(
        config="learnable/dgcnn_pointda_{scenario}",
        published=dict(m2s=85.8, m2r=56.3, s2m=81.7, s2r=59.8, r2m=77.9, r2s=79.7),
    ),
}
