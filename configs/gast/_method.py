# The two tasks for two thirds of the schedule, then ten rounds of self-training.
_model = dict(
    objectives=dict(
        source=dict(weight=0.5),
        rotation=dict(type="RotationMixup", weight=0.2),
        location=dict(type="DistortionLocation", weight=0.5, min_points=20, neighbours=32),
        pseudo=dict(
            type="SelfTraining",
            weight=0.5,
            labeller=dict(type="SelfPaced", threshold=0.8, rise=0.005),
        ),
    ),
    phases=dict(
        geometry=dict(
            add=["source", "rotation", "location"], statistics=["source", "location"], end=2 / 3
        ),
        # Pseudo labels drift if labeling and training use different batch norm statistics.
        self_training=dict(add=["source", "pseudo"], statistics=["pseudo"], begin=2 / 3),
    ),
)
_train_cfg = dict(rounds=11, first_round=2 / 3)
_restart_scheduler = dict(
    type="CosineRestartLR", periods=[200, 100], restart_weights=[1, 1], eta_min=0
)
