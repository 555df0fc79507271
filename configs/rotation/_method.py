_model = dict(objectives=dict(rotation=dict(type="RotationPrediction", axis="x", angles=4)))
