# The default for catalogs with each encoder. Pass the directories with --pair, and the units with
# --cfg-options.
_base_ = "_encoders.py"
methods = {
    name: dict(config="recommended/wide_catalogue", options=overrides)
    for name, overrides in {**_base_._overrides, "view_dgcnn": {}}.items()
}
options = {"data.target_up": "any"}
