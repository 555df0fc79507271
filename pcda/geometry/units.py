"""Length units, and the rule for when a model receives metric object size."""

from collections.abc import Mapping
from typing import Any, Literal

Unit = Literal["mm", "cm", "m", "in", "ft"]
METERS_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254, "ft": 0.3048}


def uses_metric_size(data_config: Mapping[str, Any]) -> bool:
    """Return whether the model receives metric object size, which needs both domains' units.

    Args:
        data_config: The config's `data` section, or any mapping with its keys `source_unit` and
            `target_unit`, such as `vars(scenario)`.

    Returns:
        True if both `source_unit` and `target_unit` are set.
    """
    return bool(data_config.get("source_unit") and data_config.get("target_unit"))
