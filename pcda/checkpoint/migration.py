"""Migration of configs that earlier releases wrote. See docs/formats.md."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pcda.errors import require

Options = dict[str, Any]

# Hooks that were built into the engine up to release 0.2.0, so that older configs do not list them.
ADDED_HOOKS = {
    "simulator": "FitSimulator",
    "trust": "FitTrust",
    "ood_detector": "FitOODDetector",
    "temperature": "FitTemperature",
    "temperature_reset": "ResetTemperature",
}


def _upgrade_corruption(step: Options) -> Options:
    """Replace one of the five corruption types of format 1 by the equivalent transform."""
    options = dict(step)
    match options.pop("type", None):
        case "Stretch":
            factor = options.pop("factor", 1.25)
            return dict(options, type="RandomScale", low=1 / factor, high=factor, per_axis=True)
        case "Leaning":
            max_angle = math.radians(options.pop("degrees", 45))
            return dict(options, type="RandomTilt", sigma=0.7 * max_angle, clip=max_angle)
        case "Occlusion":
            return dict(
                {"views": 3, **options}, type="SelfOcclusion", cell=None, elevations=[0, 60]
            )
        case "Cut":
            kept_fraction = 1 - options.pop("share", 0.6)
            return dict(options, type="PlaneCrop", keep=kept_fraction)
        case "Noise":
            return dict({"sigma": 0.04, **options}, type="Jitter", clip=None)
    return step


def upgrade_config(config: Options) -> Options:
    """Return the current equivalent of a resolved config of checkpoint format 1."""
    config = deepcopy(config)
    config.get("data", {}).update(preparation="paper", validation="by_position")
    if simulator := config.get("train_dataloader", {}).get("degrade"):
        steps = {
            name: step and _upgrade_corruption(step) for name, step in simulator["steps"].items()
        }
        simulator.update(type="FittedSimulator", steps=steps)
    return config


def add_implicit_components(config: Any) -> None:
    """Add in place the hooks of `ADDED_HOOKS` and the simulator type, where they are omitted.

    Args:
        config: A complete config of any release, as a dict or an MMEngine `Config`.
    """
    for name, hook_type in ADDED_HOOKS.items():
        config.get("default_hooks", {}).setdefault(name, {"type": hook_type})
    if simulator := config.get("train_dataloader", {}).get("degrade"):
        require(
            isinstance(simulator, Mapping),
            f"train_dataloader.degrade must be a dict or None, not {simulator!r}.",
        )
        simulator.setdefault("type", "FittedSimulator")
