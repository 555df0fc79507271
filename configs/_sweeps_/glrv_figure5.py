# GLRV, Figure 5: sensitivity of reliable voting to the neighbor count and the threshold.
scenarios = dict(r2s=["scannet", "shapenet"])
methods = {
    "Neighbors": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        grid={"model.objectives.pseudo.labeller.k": [5, 10, 15, 20]},
    ),
    "Threshold": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        grid={"model.objectives.pseudo.labeller.threshold": [0.6, 0.8]},
    ),
}
