"""The number of training steps in an epoch."""

from collections.abc import Mapping, Sized
from typing import Any, Literal

from pcda.datasets.dataset import PointCloudDataset
from pcda.errors import PcdaError
from pcda.registry import call_with_options

EpochLength = int | Literal["shorter", "source"] | Mapping[str, Any]


def compute_epoch_length(
    option: EpochLength, source: PointCloudDataset, target: Sized, batch_size: int
) -> int:
    """Resolve `train_dataloader.steps_per_epoch` to a step count.

    Args:
        option: A step count, one pass over the "source" or the "shorter" dataset, or the options
            of `scale_epoch_length`.
        source: The labeled training split.
        target: The unlabeled training split.
        batch_size: The number of clouds in a batch.

    Returns:
        A positive step count.
    """
    pass_sizes = {"shorter": min(len(source), len(target)), "source": len(source)}
    if isinstance(option, Mapping):
        counts = {"cloud_count": len(source) + len(target), "class_count": len(source.classes)}
        option = call_with_options(scale_epoch_length, {**option, **counts}, "steps_per_epoch")
    elif isinstance(option, str) and option in pass_sizes:
        option = max(1, pass_sizes[option] // batch_size)
    if not isinstance(option, int) or option <= 0:
        raise PcdaError(
            f"steps_per_epoch must be positive, 'source', 'shorter' or a dict, not {option!r}."
        )
    return option


def scale_epoch_length(
    cloud_count: int,
    class_count: int,
    minimum: int,
    maximum: int,
    per_cloud: float = 0.0,
    per_class: float = 0.0,
) -> int:
    """Compute a step count that is linear in the size of the data, within limits.

    Args:
        cloud_count: The number of training clouds in both domains.
        class_count: The number of classes.
        minimum: The minimum step count.
        maximum: The maximum step count.
        per_cloud: The number of steps for each cloud.
        per_class: The number of steps for each class.

    Returns:
        The step count.
    """
    step_count = round(per_cloud * cloud_count + per_class * class_count)
    return min(max(step_count, minimum), maximum)
