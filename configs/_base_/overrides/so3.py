# Applied to any config when the target has no up axis (`--target-up any`). A rule sets its dotted
# `options`, provided that the config has the key `if_present` and lacks the key `if_absent`.
rules = [
    dict(options={"data.target_up": "any"}),
    # An encoder with a canonical frame aligns each cloud to its principal axes.
    dict(
        if_present="model.encoder.frame",
        options={"model.encoder.frame": "axes", "model.turns": 1},
    ),
    # Any other encoder is trained with SO(3) augmentation.
    dict(
        if_absent="model.encoder.frame",
        options={"train_dataloader.augment.pose": dict(type="RandomPose")},
    ),
    # The simulator rotates each cloud first, and skips the corruptions that need an up axis.
    dict(
        if_present="train_dataloader.degrade.steps",
        options={"train_dataloader.degrade.any_pose": True},
    ),
]
# If arbitrary orientation is detected rather than requested, only a config that sets this key is
# changed. Other configs get a warning, so that published methods run as published.
automatic_if_set = "train_dataloader.degrade"
