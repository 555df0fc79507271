# GLRV, Table 1: ablation of the objectives.
scenarios = dict(r2s=["scannet", "shapenet"])
methods = {
    "None": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={
            "model.objectives.scale": None,
            "model.objectives.squeeze": None,
            "model.objectives.discrepancy": None,
            "model.objectives.pseudo": None,
        },
        published=dict(r2s=64.2),
    ),
    "Scale": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={
            "model.objectives.squeeze": None,
            "model.objectives.discrepancy": None,
            "model.objectives.pseudo": None,
        },
        published=dict(r2s=69.8),
    ),
    "3D-2D-3D": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={
            "model.objectives.scale": None,
            "model.objectives.discrepancy": None,
            "model.objectives.pseudo": None,
        },
        published=dict(r2s=67.9),
    ),
    "Both tasks": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={"model.objectives.discrepancy": None, "model.objectives.pseudo": None},
        published=dict(r2s=71.2),
    ),
    "Adversarial": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={
            "model.objectives.scale": None,
            "model.objectives.squeeze": None,
            "model.objectives.pseudo": None,
        },
        published=dict(r2s=66.7),
    ),
    "Vote": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={
            "model.objectives.scale": None,
            "model.objectives.squeeze": None,
            "model.objectives.discrepancy": None,
            "model.objectives.pseudo.labeller.threshold": 0,
        },
        published=dict(r2s=67.4),
    ),
    "Reliable vote": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={
            "model.objectives.scale": None,
            "model.objectives.squeeze": None,
            "model.objectives.discrepancy": None,
        },
        published=dict(r2s=73.8),
    ),
    "Adversarial and reliable vote": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        options={"model.objectives.scale": None, "model.objectives.squeeze": None},
        published=dict(r2s=74.2),
    ),
    "All": dict(config="glrv/dgcnn_pointda_{scenario}", published=dict(r2s=76.2)),
}
