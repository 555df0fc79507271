# The default for classification with each encoder. Pass the directories with --pair.
_base_ = "_encoders.py"
methods = {
    name: dict(config="recommended/wide_folder", options=overrides)
    for name, overrides in _base_._overrides.items()
}
