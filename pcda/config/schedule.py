"""Rescaling of a config's training schedule."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from pcda.errors import require, wrap_errors

DURATION_OPTIONS = ("begin", "end", "T_max", "step_size", "total_steps", "milestones", "periods")


def _scale_duration(value: Any, ratio: float, minimum: int) -> Any:
    if isinstance(value, list | tuple):
        return [_scale_duration(item, ratio, minimum) for item in value]
    return max(minimum, round(value * ratio))


def rescale_schedule(cfg: Config, epochs: int) -> None:
    """Set the epoch count in place, and scale the parameter schedulers in proportion.

    Rounds and early stopping are fractions of the schedule, so they need no change.

    Args:
        cfg: The config to modify.
        epochs: The new value of `train_cfg.max_epochs`.
    """
    require(epochs > 0, f"--epochs must be positive, not {epochs}.")
    with wrap_errors("Cannot rescale the schedule"):
        ratio = epochs / cfg.train_cfg.max_epochs
        cfg.train_cfg.max_epochs = epochs
        configured = cfg.param_scheduler or []
        schedulers: list[Any] = [configured] if isinstance(configured, Mapping) else configured
        for scheduler in schedulers:
            for key in DURATION_OPTIONS:
                if scheduler.get(key) is not None:
                    minimum = {"begin": 0, "end": scheduler.get("begin", 0) + 1}.get(key, 1)
                    scheduler[key] = _scale_duration(scheduler[key], ratio, minimum)
            if scheduler.get("by_epoch", True) and "begin" in scheduler:
                scheduler["begin"] = min(scheduler["begin"], epochs - 1)
