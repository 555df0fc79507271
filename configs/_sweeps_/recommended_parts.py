# Ablation of the default segmentation config, with one change per row, evaluated on train splits.
# Pass the directories with --pair.
_steps = "train_dataloader.degrade.steps"
_ablations = {
    "full": {},
    "no_descriptors": {"data.channels": [], "model.trust": None},
    "no_posing": {f"{_steps}.posing": None},
    "no_stretch": {f"{_steps}.stretch": None},
    "no_smoothing": {"model.objectives.source.smoothing": 0},
    "no_verification": {"train_dataloader.degrade.verify": False},
    "with_cut": {f"{_steps}.cut": dict(type="PlaneCrop", keep=0.4)},
}
methods = {
    name: dict(config="recommended/wide_parts", options=overrides)
    for name, overrides in _ablations.items()
}
options = {"data.score_on": "train"}
