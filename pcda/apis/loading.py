"""Restores a finished run: its model and its datasets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from pcda.checkpoint.compatibility import (
    find_evaluation_conflicts,
    get_inherited_options,
    list_keys,
)
from pcda.checkpoint.saved_run import SavedRun
from pcda.checkpoint.serialization import to_serializable
from pcda.config.defaults import apply_so3_overrides
from pcda.config.inheritance import inherit_network_options
from pcda.config.validation import is_source_free
from pcda.datasets import Domain, Scenario
from pcda.errors import format_truncated_list, require
from pcda.geometry.units import uses_metric_size
from pcda.models import AdaptationModel
from pcda.registry import call_with_options
from pcda.utils.devices import get_default_device

__all__ = ["SavedRun", "restore_run"]


def _locate_domain(role: str, data: Mapping[str, Any], saved_data: Mapping[str, Any]) -> str | None:
    """Locate the run's domain. Outside its work directory, a checkpoint has only its base name."""
    saved_name, name = saved_data.get(role), data.get(role)
    benchmark_names = data.get("domains") or {}
    if not saved_name or Path(saved_name).is_absolute() or saved_name in benchmark_names:
        return saved_name
    return name if name and Path(name).expanduser().resolve().name == saved_name else None


def _build_scenario(data: Mapping[str, Any], saved_config: Mapping[str, Any]) -> Scenario:
    """Combine the run's source and preprocessing with the target of `data`, or else the run's."""
    saved_data = saved_config["data"]
    inherited_keys = list_keys("evaluate", "inherit")
    options = {key: value for key, value in data.items() if f"data.{key}" not in inherited_keys}
    for key, value in get_inherited_options(saved_config, "evaluate").items():
        options[key.removeprefix("data.")] = value
    options.setdefault("root", saved_data["root"])
    saved_target = _locate_domain("target", data, saved_data)
    options["source"] = _locate_domain("source", data, saved_data)
    options["target"] = data.get("target") or saved_target
    if uses_metric_size(saved_data):
        options["target_unit"] = data.get("target_unit") or saved_data["target_unit"]
    else:
        options["target_unit"] = None
    scenario = call_with_options(Scenario, options, "data")
    if saved_target in (scenario.target, scenario.resolve_paths()["target"]):
        scenario.target_up = scenario.target_up or saved_data.get("target_up")
        scenario.target_columns = scenario.target_columns or saved_data.get("target_columns")
        scenario.score_on = options.get("score_on", saved_data.get("score_on", "test"))
    return scenario


def restore_run(
    cfg: Config, run: SavedRun, with_objectives: bool = False, target: Domain | None = None
) -> tuple[AdaptationModel, Scenario]:
    """Check that a config matches a checkpoint, and build the model and the scenario.

    Args:
        cfg: The config. It gets the SO(3) overrides in place if the run was trained with them, and
            the run's network if it is source-free.
        run: The checkpoint.
        with_objectives: Whether to load the objectives and their auxiliary heads too.
        target: An in-memory domain that replaces the config's target.

    Returns:
        The model in evaluation mode on the default device, and the scenario.
    """
    if is_source_free(cfg):
        inherit_network_options(cfg, run.config)
    if run.target_up == "any":
        apply_so3_overrides(cfg)
    config = to_serializable(cfg.to_dict())
    conflicts = find_evaluation_conflicts(run.config, config, with_objectives)
    require(
        not conflicts,
        f"{run.path} does not match the config:{format_truncated_list(conflicts)}\n"
        "Use the config.py in the checkpoint's work directory.",
    )
    if "turns" in cfg.model or "turns" in run.config["model"]:  # TTA does not affect the weights.
        run.config["model"] = {**run.config["model"], "turns": cfg.model.get("turns", 1)}
    model = run.load_model(with_objectives)
    scenario = _build_scenario(cfg.data, run.config)
    scenario.set_in_memory_domain("target", target)
    scenario.check_task(model.is_segmentation, ["target"])
    return model.to(get_default_device()), scenario
