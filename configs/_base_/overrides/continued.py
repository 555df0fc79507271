# Applied when `pcda train --from CHECKPOINT` runs without a config, and the default recipe trained
# the checkpoint. That is the case if these keys name the same components in both configs.
component_keys = ["model.objectives", "train_dataloader.degrade", "train_dataloader.adopt.vary"]
epoch_factor = 0.2
learning_rate_factor = 0.4
# With --labels, self-training starts in the first epoch. Only keys that the config has are set.
options_with_labels = {"train_cfg.first_round": 0}
# The command that `pcda label` prints omits the run's config only if these keys, which define the
# method, have the default recipe's values.
method_keys = [
    "model.type",
    "model.objectives",
    "model.phases",
    "model.classifiers",
    "model.reject",
    "train_dataloader.degrade",
    "train_dataloader.adopt",
    "train_dataloader.balance",
    "train_dataloader.impostors",
    "train_dataloader.source_augment",
    "custom_hooks",
    "custom_imports",
]
