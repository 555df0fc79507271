"""The output of a network in evaluation mode."""

from typing import NamedTuple

from torch import Tensor

MIN_PROBABILITY = 1e-12


class Prediction(NamedTuple):
    """Global features and class probabilities of a batch.

    Attributes:
        features: Shape `[B, D]`.
        probabilities: Shape `[B, classes]`, or `[B, N, classes]` for segmentation.
    """

    features: Tensor
    probabilities: Tensor


def compute_log_probabilities(probabilities: Tensor) -> Tensor:
    """Return the elementwise logarithm of `probabilities`, clamped so that it is finite."""
    return probabilities.clamp_min(MIN_PROBABILITY).log()
