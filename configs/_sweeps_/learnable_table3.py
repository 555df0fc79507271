# Learnable transformation, Table 3: comparison on PointSegDA. Only the published means are listed,
# because an early table of this benchmark had mislabeled columns.
scenarios = dict(
    a2f=["adobe", "faust"],
    a2m=["adobe", "mit"],
    a2s=["adobe", "scape"],
    f2a=["faust", "adobe"],
    f2m=["faust", "mit"],
    f2s=["faust", "scape"],
    m2a=["mit", "adobe"],
    m2f=["mit", "faust"],
    m2s=["mit", "scape"],
    s2a=["scape", "adobe"],
    s2f=["scape", "faust"],
    s2m=["scape", "mit"],
)
# Every row uses the paper's 150 epochs and weight decay.
options = {"train_cfg.max_epochs": 150, "optim_wrapper.optimizer.weight_decay": 5e-4}
methods = {
    "Source only": dict(config="source_only/dgcnn_pointsegda_f2m", published=dict(mean=53.6)),
    "RS": dict(config="rs/dgcnn_pointsegda_f2m", published=dict(mean=57.9)),
    "DefRec": dict(config="defrec/dgcnn_pointsegda_f2m", published=dict(mean=58.1)),
    "DefRec+PCM": dict(config="defrec_pcm/dgcnn_pointsegda_f2m", published=dict(mean=56.9)),
    "Learnable": dict(config="learnable/dgcnn_pointsegda_{scenario}", published=dict(mean=60.8)),
}
