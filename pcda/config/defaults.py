"""Selection of the default config, and the override sets in `configs/_base_/overrides`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from pcda.checkpoint.compatibility import (
    MISSING,
    find_resume_conflicts,
    get_inherited_options,
    get_option,
)
from pcda.checkpoint.serialization import read_checkpoint, to_serializable
from pcda.config.builtin_configs import OVERRIDE_DIRECTORY
from pcda.config.loading import load_config, read_config_file
from pcda.config.overrides import set_option
from pcda.config.schedule import rescale_schedule
from pcda.datasets.catalog import is_catalog_directory
from pcda.datasets.folders import has_only_splits
from pcda.utils.devices import get_default_device
from pcda.utils.logging import print_log

CLASS_CONFIG, CATALOG_CONFIG = "recommended/wide_folder", "recommended/wide_catalogue"
CPU_PART_CONFIG, GPU_PART_CONFIG = "recommended/wide_parts", "recommended/dgcnn_parts"
SOURCE_FREE_CONFIG = "recommended/source_free"


def select_default_config(source: str | None) -> str:
    """Return the name of the recommended config for the layout of the `source` directory.

    The layout is part segmentation, a catalog with one model per class, or class directories.
    """
    directory = Path(source).expanduser() if source else None
    if directory and has_only_splits(directory):
        return GPU_PART_CONFIG if get_default_device().type == "cuda" else CPU_PART_CONFIG
    if directory and directory.is_dir() and is_catalog_directory(directory):
        return CATALOG_CONFIG
    return CLASS_CONFIG


def load_default_config(options: Mapping[str, Any], epochs: int | None = None) -> Config:
    """Load the config that `pcda train` uses when none is specified.

    With `load_from`, the config inherits that checkpoint's network. If the default recipe trained
    the checkpoint, the overrides for continued training apply as well. With `load_from` and no
    `data.source`, it is the source-free config.

    Args:
        options: Dotted overrides, which take precedence over inherited values.
        epochs: The length to rescale the schedule to, which takes precedence too.

    Returns:
        The validated config.
    """
    name = select_default_config(options.get("data.source"))
    if options.get("load_from") and not options.get("data.source"):
        name = SOURCE_FREE_CONFIG
    cfg = load_config(name, options)
    print_log(f"No config was given: using {name}.")
    saved_config = read_checkpoint(cfg.load_from)["meta"]["config"] if cfg.get("load_from") else {}
    saved_head_type = get_option(saved_config, "model.head.type")
    if name != SOURCE_FREE_CONFIG and saved_head_type == cfg.model.head.type:
        inherited = get_inherited_options(saved_config, "warm_start")
        continued = read_config_file(OVERRIDE_DIRECTORY / "continued.py")
        if _have_same_components(saved_config, load_config(name), continued.component_keys):
            inherited |= _get_continued_options(cfg, continued)
            if epochs is None and "train_cfg.max_epochs" not in options:
                epochs = round(continued.epoch_factor * cfg.train_cfg.max_epochs)
        cfg = load_config(name, inherited | dict(options))
    if epochs is not None:
        rescale_schedule(cfg, epochs)
    return cfg


def _get_continued_options(cfg: Config, continued: Config) -> dict[str, Any]:
    learning_rate = cfg.optim_wrapper.optimizer.lr * continued.learning_rate_factor
    options = {"optim_wrapper.optimizer.lr": learning_rate}
    for key, value in continued.options_with_labels.items():
        if cfg.data.get("labels") and _has_option(cfg, key):
            options[key] = value
    return options


def _have_same_components(first: Any, second: Any, keys: list[str]) -> bool:
    return all(
        _list_component_types(get_option(first, key, None))
        == _list_component_types(get_option(second, key, None))
        for key in keys
    )


def _list_component_types(section: Mapping[str, Any] | None) -> list[str]:
    """Return the type of a component's config, or the types in a dict of such configs."""
    if not section:
        return []
    components = [section] if "type" in section else section.values()
    return [component["type"] for component in components if component]


def has_default_method(saved_config: Mapping[str, Any], source: Path | None) -> bool:
    """Return whether `pcda train` without a config would use the same method as a finished run.

    Args:
        saved_config: The config in the run's checkpoint.
        source: The source directory, which selects the default config, or None if it is unknown.
    """
    if saved_config["data"].get("labels_from", "source") != "source":
        return False
    keys = read_config_file(OVERRIDE_DIRECTORY / "continued.py").method_keys
    names = [CLASS_CONFIG, CATALOG_CONFIG, CPU_PART_CONFIG]
    for name in [select_default_config(str(source))] if source else names:
        cfg = load_config(name)
        if saved_config["data"].get("target_up") == "any":
            apply_so3_overrides(cfg)
        default_config = to_serializable(cfg.to_dict())
        selections = [_select_options(config, keys) for config in (saved_config, default_config)]
        if not find_resume_conflicts(*selections):
            return True
    return False


def _select_options(config: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return a nested config with only the given `keys`, each of which has at most one dot."""
    selected: dict[str, Any] = {}
    for key in keys:
        section_name, _, name = key.rpartition(".")
        section = selected.setdefault(section_name, {}) if section_name else selected
        section[name] = get_option(config, key, None)
    return selected


def apply_so3_overrides(cfg: Config) -> None:
    """Modify `cfg` in place for a target whose objects have arbitrary orientation."""
    for rule in read_config_file(OVERRIDE_DIRECTORY / "so3.py").rules:
        if "if_present" in rule and not _has_option(cfg, rule.if_present):
            continue
        if "if_absent" in rule and _has_option(cfg, rule.if_absent):
            continue
        for key, value in rule.options.items():
            set_option(cfg, key, value)


def allows_automatic_so3(cfg: Config) -> bool:
    """Return whether detecting arbitrary orientation suffices to apply the SO(3) overrides."""
    key = read_config_file(OVERRIDE_DIRECTORY / "so3.py").automatic_if_set
    return bool(get_option(cfg, key, default=None))


def _has_option(cfg: Config, key: str) -> bool:
    return get_option(cfg, key) is not MISSING
