# Leave-one-out ablation of the default classification config, evaluated on train splits.
# Pass the directories with --pair.
_steps = "train_dataloader.degrade.steps"
_sensor_corruptions = ["height", "view", "edge", "fragment", "depth_noise"]
_ablations = {
    "full": {},
    **{f"no_{name}": {f"{_steps}.{name}": None} for name in ["stretch", *_sensor_corruptions]},
    "no_canonicalization": {"model.encoder.frame": None},
    "no_balance": {"train_dataloader.balance": False},
    "no_pseudo_labels": {"model.objectives.source.labeller": None},
    "no_distribution_alignment": {"model.objectives.source.labeller.pull": 0},
    "no_clusters": {"model.objectives.source.labeller.clear": 1},
}
methods = {
    name: dict(config="recommended/wide_folder", options=overrides)
    for name, overrides in _ablations.items()
}
options = {"data.score_on": "train"}
