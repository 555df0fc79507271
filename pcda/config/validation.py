"""Validation of a config's top-level structure. Each component validates its options itself."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from pcda.checkpoint.compatibility import get_option
from pcda.checkpoint.migration import ADDED_HOOKS, add_implicit_components
from pcda.errors import format_suggestion, require
from pcda.registry import call_with_options

REQUIRED_KEYS = (
    "data",
    "default_hooks",
    "metric",
    "model",
    "optim_wrapper",
    "param_scheduler",
    "randomness",
    "train_cfg",
    "train_dataloader",
)
OPTIONAL_KEYS = (
    "backend",
    "compile",
    "custom_hooks",
    "custom_imports",
    "default_scope",
    "load_from",
    "log_processor",
    "overwrite",
    "report",
    "resume",
    "visualizer",
    "work_dir",
)
UNSUPPORTED_KEY_HINTS = {
    **dict.fromkeys(
        ["val_dataloader", "test_dataloader", "val_cfg", "test_cfg"],
        "The validation and test sets are derived from `data`.",
    ),
    **dict.fromkeys(["val_evaluator", "test_evaluator"], "Set `metric`."),
    **dict.fromkeys(["launcher", "env_cfg"], "Start multiple processes with torchrun."),
}
REQUIRED_HOOKS = ("checkpoints", "progress", "pseudo_labels", *ADDED_HOOKS)


def is_source_free(config: Any) -> bool:
    """Return whether a `Config` or a checkpoint's config adapts a checkpoint without a source."""
    return bool(get_option(config, "data.source_free", False))


def check_config(cfg: Config) -> None:
    """Validate the top-level keys, and add in place the components that `cfg` leaves implicit.

    Args:
        cfg: A complete config.

    Raises:
        PcdaError: If a key is unknown, missing or has an invalid value.
    """
    valid_keys = REQUIRED_KEYS + OPTIONAL_KEYS
    for key in cfg:
        require(
            key not in UNSUPPORTED_KEY_HINTS,
            f"pcda does not support MMEngine's {key}. {UNSUPPORTED_KEY_HINTS.get(key)}",
        )
        require(
            key in valid_keys,
            f"The config has no option {key!r}. {format_suggestion(key, valid_keys)} "
            "(Prefix a local variable with _ to exclude it from the config.)",
        )
    for key in REQUIRED_KEYS:
        if key == "metric" and key not in cfg and is_source_free(cfg):
            continue  # It is inherited from the checkpoint.
        is_scheduler = key == "param_scheduler" and key in cfg  # It may be a list or None.
        require(
            is_scheduler or isinstance(cfg.get(key), Mapping),
            f"The config key {key} must be a dict, not {cfg.get(key)!r}.",
        )
    add_implicit_components(cfg)
    for name in REQUIRED_HOOKS:
        require(
            cfg.default_hooks.get(name),
            f"default_hooks.{name} is required, so it cannot be removed or set to None.",
        )
    require(
        cfg.get("default_scope") in (None, "pcda", "mmengine"),
        f"default_scope must be 'pcda', not {cfg.get('default_scope')!r}. Prefix another library's "
        "component with its scope, as in type='mmpretrain.Lamb', and list the library in "
        "custom_imports.",
    )
    call_with_options(_check_randomness, cfg.randomness, "randomness")
    cfg.randomness.setdefault("seed", None)


def _check_randomness(
    seed: int | None = None, deterministic: bool = False, diff_rank_seed: bool = False
) -> None:
    require(
        seed is None or 0 <= seed < 2**32,
        f"randomness.seed must be None, or from 0 to {2**32 - 1}, not {seed}.",
    )
