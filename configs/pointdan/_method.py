_model = dict(
    encoder=dict(nodes=dict(count=64, neighbours=64, radius=0.3)),
    classifiers=2,
    objectives=dict(
        discrepancy=dict(type="ClassifierDiscrepancy", reverse=True),
        nodes=dict(type="NodeAlignment"),
    ),
    phases=dict(
        whole=dict(add=["source"], subtract=["discrepancy"], holds=["encoder.nodes.offset"]),
        local=dict(add=["nodes"]),
    ),
)
