# GLRV, Tables 2 and 3: comparison of self-supervised tasks. Each task is added to source-only
# training, with the same schedule.
_base_ = "_pointda.py"
methods = {
    "Rotation": dict(
        config="rotation/dgcnn_pointda_m2s",
        published=dict(m2s=82.8, m2r=41.7, s2m=74.0, s2r=49.0, r2m=64.7, r2s=68.7),
    ),
    "Scale": dict(
        config="source_only/dgcnn_pointda_m2s",
        options={"model.objectives.scale.type": "ScalePrediction"},
        published=dict(m2s=84.0, m2r=46.0, s2m=76.4, s2r=48.3, r2m=66.2, r2s=69.8),
    ),
    "DefRec": dict(
        config="defrec/dgcnn_pointda_m2s",
        published=dict(m2s=83.3, m2r=46.6, s2m=79.8, s2r=49.9, r2m=70.7, r2s=64.4),
    ),
    "Def-Loc": dict(
        config="source_only/dgcnn_pointda_m2s",
        options={"model.objectives.location.type": "DistortionLocation"},
        published=dict(m2s=78.6, m2r=52.3, s2m=75.0, s2r=51.4, r2m=69.3, r2s=63.6),
    ),
    "3D-2D-3D": dict(
        config="source_only/dgcnn_pointda_m2s",
        options={"model.objectives.squeeze": dict(type="SqueezeReconstruction", reduction="mean")},
        published=dict(m2s=83.5, m2r=53.4, s2m=75.7, s2r=48.7, r2m=68.2, r2s=67.9),
    ),
}
