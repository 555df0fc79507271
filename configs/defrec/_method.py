# (1 - w) CE + 20 w CD, where w is 0.2 for classes and 0.05 for parts.
_model = dict(
    objectives=dict(
        source=dict(type="Supervised", weight=0.8),
        defrec=dict(type="DefRec", weight=4, min_points=40),
    ),
)
_part_model = dict(
    objectives=dict(
        source=dict(type="Supervised", weight=0.95),
        defrec=dict(type="DefRec", weight=1, radius=0.5, min_points=20),
    ),
)
