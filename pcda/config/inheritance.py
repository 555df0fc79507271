"""The options that a run takes from the checkpoint that it starts from."""

from collections.abc import Collection, Mapping
from typing import Any

from mmengine import Config

from pcda.checkpoint.compatibility import MISSING, get_inherited_options, get_option
from pcda.config.overrides import set_option
from pcda.errors import require
from pcda.geometry.units import uses_metric_size
from pcda.utils.logging import print_warning

UNIT_OPTIONS = ("source_unit", "target_unit")


def inherit_data_options(
    cfg: Config, saved_data: Mapping[str, Any], in_memory_roles: Collection[str] = ()
) -> dict[str, Any]:
    """Copy the units, up axes and columns that `cfg.data` does not set from a checkpoint's config.

    An option that is set to None is not inherited, and neither is the other unit.

    Args:
        cfg: The config to modify.
        saved_data: The `data` section of the checkpoint's config.
        in_memory_roles: The domains that are `Arrays`, which have an up axis and columns already.

    Returns:
        The inherited options by name.
    """
    names = ["single_objects"]
    for role in "source", "target":
        domain_name = cfg.data.get(role)
        if domain_name in cfg.data.get("domains", {}) and domain_name != saved_data.get(role):
            continue  # A benchmark defines the format of its domains.
        if all(cfg.data.get(name, True) for name in UNIT_OPTIONS):
            names.append(f"{role}_unit")
        if role not in in_memory_roles:
            names += [f"{role}_up", f"{role}_columns"]
        elif saved_data.get(f"{role}_up") == "any":
            names.append(f"{role}_up")
    inherited = {
        name: saved_data[name] for name in names if saved_data.get(name) and name not in cfg.data
    }
    cfg.data.update(inherited)
    return inherited


def inherit_network_options(cfg: Config, saved_config: Mapping[str, Any]) -> None:
    """Complete a source-free config with the network, preprocessing and metric of a checkpoint.

    Args:
        cfg: The config to modify. The options that it sets take precedence.
        saved_config: The checkpoint's config.
    """
    for key, saved_value in get_inherited_options(saved_config, "source_free").items():
        value = get_option(cfg, key)
        if isinstance(value, Mapping) and isinstance(saved_value, Mapping):
            set_option(cfg, key, {**saved_value, **value})
        elif value is MISSING and saved_value is not None:
            set_option(cfg, key, saved_value)


def reconcile_network_inputs(cfg: Config, saved_data: Mapping[str, Any]) -> None:
    """Check the units and the up axis of a source-free config against a checkpoint's network.

    Args:
        cfg: The config, after `inherit_data_options`. A unit that the network cannot use is unset.
        saved_data: The `data` section of the checkpoint's config.

    Raises:
        PcdaError: If the network would have to change.
    """
    require(
        cfg.data.get("target_up") != "any" or saved_data.get("target_up") == "any",
        "--target-up is 'any', but the checkpoint was trained for upright objects. Training for "
        "arbitrary orientation requires --source.",
    )
    if uses_metric_size(saved_data):
        require(
            uses_metric_size(cfg.data),
            "The checkpoint's network reads metric size, so data.source_unit and data.target_unit "
            "cannot be None.",
        )
    elif uses_metric_size(cfg.data):
        print_warning(
            "Object size is not used, because the checkpoint was trained without it. Omit the "
            "units, or train with --source."
        )
        cfg.data.source_unit = None
