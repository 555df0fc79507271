"""Numerically stable per-channel mean and variance for batch norm."""

from collections.abc import Sequence

import torch
from torch import Tensor


def estimate_mean(x: Tensor) -> Tensor:
    """Estimate the mean from a subset of the rows, as a pivot for sums of squares.

    Summing deviations from the pivot avoids catastrophic cancellation in the variance.

    Args:
        x: Values, shape `[..., C]`.

    Returns:
        The approximate mean, shape `[C]`.
    """
    rows = x.flatten(0, -2)
    stride = rows.shape[0] // 256 * 2 + 1  # odd, so that it does not alias with the cloud size
    return rows[::stride].mean(0)


def create_empty_moments(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return two empty tensors of the type of `like`, as placeholders for a mean and a variance."""
    return like.new_empty(0), like.new_empty(0)


def compute_moments(sums: Tensor, pivot: Tensor, row_count: int) -> tuple[Tensor, Tensor]:
    """Compute the mean and the biased variance from a kernel's partial sums.

    Args:
        sums: Each task's sums of `value - pivot` and of its square, shape `[2, tasks, C]`.
        pivot: The value subtracted before summation, shape `[C]`.
        row_count: The total number of summed rows.

    Returns:
        The mean and the variance, each of shape `[C]`.
    """
    offset, mean_square = (sums.sum(1, dtype=torch.float64) / row_count).unbind()
    variance = mean_square.addcmul(offset, offset, value=-1).clamp_min(0)
    return (pivot + offset).to(pivot.dtype), variance.to(pivot.dtype)


def merge_moments(
    first: Sequence[Tensor], second: Sequence[Tensor], fraction: float
) -> list[Tensor]:
    """Compute the mean and variance of the union of two sets of rows.

    Args:
        first: The mean and variance of the first set, each of shape `[C]`.
        second: The mean and variance of the second set.
        fraction: The fraction of all rows that belongs to the second set.

    Returns:
        The mean and the variance, each of shape `[C]`.
    """
    delta = second[0] - first[0]
    within_variance = first[1].lerp(second[1], fraction)
    variance = within_variance.addcmul(delta, delta, value=fraction * (1 - fraction))
    return [first[0].lerp(second[0], fraction), variance]
