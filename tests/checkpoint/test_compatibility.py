"""The table of settings that must match a checkpoint, and migration of older configs."""

import pytest

from pcda.apis import load_config
from pcda.checkpoint.compatibility import (
    find_evaluation_conflicts,
    find_resume_conflicts,
    get_inherited_options,
)
from pcda.checkpoint.migration import ADDED_HOOKS, add_implicit_components
from pcda.checkpoint.serialization import to_serializable
from pcda.config.defaults import apply_so3_overrides
from pcda.errors import PcdaError

RECIPE = "recommended/wide_folder"


def load_config_dict(options=None):
    return to_serializable(load_config(RECIPE, options).to_dict())


@pytest.mark.parametrize(
    ("key", "value", "prevents_resume", "prevents_evaluation"),
    [
        ("model.encoder.k", 5, True, True),
        ("data.num_points", 7, True, True),
        ("data.channels", ["intensity"], True, False),
        ("model.turns", 3, True, False),
        ("randomness.seed", 1, True, False),
        ("data.source", "moved", False, False),
        ("train_dataloader.workers", 3, False, False),
    ],
)
def test_changed_setting_is_reported_for_the_affected_operations(
    key, value, prevents_resume, prevents_evaluation
):
    saved, changed = load_config_dict(), load_config_dict({key: value})
    for conflicts, is_expected in [
        (find_resume_conflicts(saved, changed), prevents_resume),
        (find_evaluation_conflicts(saved, changed), prevents_evaluation),
    ]:
        assert [message.split()[0] for message in conflicts] == ([key] if is_expected else [])


def test_warm_start_inherits_the_network_and_its_inputs():
    inherited = get_inherited_options(load_config_dict({"model.encoder.k": 5}), "warm_start")
    assert inherited["model.encoder"]["k"] == 5 and inherited["data.num_points"] == 128
    assert inherited["model.trust"] is None and inherited["data.channels"] == []


def test_so3_config_of_release_0_2_is_resumable():
    """That release listed no fitting hooks, and set the skipped corruptions to None."""
    apply_so3_overrides(cfg := load_config(RECIPE))
    current, saved = to_serializable(cfg.to_dict()), to_serializable(cfg.to_dict())
    saved["train_dataloader"]["degrade"]["steps"].update(height=None, leaning=None, clutter=None)
    for name in ADDED_HOOKS:
        del saved["default_hooks"][name]
    add_implicit_components(saved)
    assert find_resume_conflicts(saved, current) == []


def test_disabling_the_temperature_reset_is_rejected():
    with pytest.raises(PcdaError, match=r"default_hooks\.temperature_reset is required"):
        load_config(RECIPE, {"default_hooks.temperature_reset": None})
