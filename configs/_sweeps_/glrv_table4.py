# GLRV, Table 4: comparison on PointDA-10.
_base_ = "_pointda.py"
methods = {
    "Source only": dict(
        config="source_only/dgcnn_pointda_m2s",
        published=dict(m2s=83.3, m2r=43.8, s2m=75.5, s2r=42.5, r2m=63.8, r2s=64.2),
    ),
    "DANN": dict(
        config="dann/dgcnn_pointda_m2s",
        published=dict(m2s=74.8, m2r=42.1, s2m=57.5, s2r=50.9, r2m=43.7, r2s=71.6),
    ),
    "PointDAN": dict(
        config="pointdan/dgcnn_pointda_m2s",
        published=dict(m2s=83.9, m2r=44.8, s2m=63.3, s2r=45.7, r2m=43.6, r2s=56.4),
    ),
    "RS": dict(
        config="rs/dgcnn_pointda_m2s",
        published=dict(m2s=79.9, m2r=46.7, s2m=75.2, s2r=51.4, r2m=71.8, r2s=71.2),
    ),
    "DefRec+PCM": dict(
        config="defrec_pcm/dgcnn_pointda_m2s",
        published=dict(m2s=81.7, m2r=51.8, s2m=78.6, s2r=54.5, r2m=73.7, r2s=71.1),
    ),
    "GAST": dict(
        config="gast/dgcnn_pointda_m2s",
        published=dict(m2s=84.8, m2r=59.8, s2m=80.8, s2r=56.7, r2m=81.1, r2s=74.9),
    ),
    "GLRV": dict(
        config="glrv/dgcnn_pointda_{scenario}",
        published=dict(m2s=85.4, m2r=60.4, s2m=78.8, s2r=57.7, r2m=77.8, r2s=76.2),
    ),
}
