# GLRV, Table 5: comparison on Sim-to-Real.
scenarios = dict(m11=["modelnet_11", "scanobjectnn_11"], s9=["shapenet_9", "scanobjectnn_9"])
methods = {
    "Source only": dict(
        config="source_only/dgcnn_sim2real_m11", published=dict(m11=61.68, s9=57.42)
    ),
    "PointDAN": dict(config="pointdan/dgcnn_sim2real_m11", published=dict(m11=63.32, s9=54.95)),
    "MetaSets": dict(config="metasets/dgcnn_sim2real_m11", published=dict(m11=72.42, s9=60.92)),
    "GLRV": dict(config="glrv/dgcnn_sim2real_m11", published=dict(m11=75.16, s9=62.46)),
}
