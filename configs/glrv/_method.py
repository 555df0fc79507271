# Algorithm 1. MMEngine lets only one base set `model`, so the configs in this directory assign it
# with `model = _base_._glrv`.
_glrv = dict(
    classifiers=2,
    objectives=dict(
        scale=dict(type="ScalePrediction", low=0.5, high=1.5),
        squeeze=dict(type="SqueezeReconstruction", divisions=3, min_points=40),
        pseudo=dict(type="SelfTraining", labeller=dict(type="ReliableVote", k=10, threshold=1.0)),
        discrepancy=dict(type="ClassifierDiscrepancy"),
    ),
    phases=dict(
        source=dict(add=["source"]),
        scale=dict(add=["scale"]),
        squeeze=dict(add=["squeeze"]),
        pseudo=dict(add=["pseudo"]),
        disagree=dict(
            add=["source"], subtract=["discrepancy"], moves=["heads"], needs="discrepancy"
        ),
        agree=dict(add=["discrepancy"], moves=["encoder"]),
    ),
)
