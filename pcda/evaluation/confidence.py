"""Estimates from a few validation labels: an accuracy interval and a calibration temperature."""

import math

import torch
from torch import Tensor

from pcda.models.prediction import compute_log_probabilities

CONFIDENCE_LEVEL = math.erf(1.96 / math.sqrt(2))  # 95%, with the conventional z of 1.96
CANDIDATE_TEMPERATURES = torch.logspace(-2, 3, 101, base=2)
PSEUDO_COUNT = 2


def compute_wilson_interval(percent: float, count: int) -> tuple[float, float]:
    """Compute the 95% Wilson score interval of a binomial proportion.

    Args:
        percent: The observed proportion, in percent.
        count: The number of random samples on which it was observed.

    Returns:
        The lower and upper bounds, in percent.
    """
    from scipy.stats import binomtest  # the import takes a second

    result = binomtest(round(percent * count / 100), count)
    interval = result.proportion_ci(CONFIDENCE_LEVEL, method="wilson")
    return 100 * float(interval.low), 100 * float(interval.high)


def fit_temperature(probabilities: Tensor, labels: Tensor) -> float:
    """Find the temperature at which the mean confidence is closest to the accuracy.

    The accuracy is smoothed with `PSEUDO_COUNT` samples at the network's mean confidence, so that
    a small validation set cannot produce an extreme temperature.

    Args:
        probabilities: Uncalibrated probabilities, shape `[N, classes]`.
        labels: Class indices, shape `[N]`.

    Returns:
        The temperature, which is 1 if there are no labels.
    """
    if not len(labels):
        return 1.0
    confidence, predicted = probabilities.max(1)
    correct_count = (predicted == labels).sum() + PSEUDO_COUNT * confidence.mean()
    accuracy = correct_count / (len(labels) + PSEUDO_COUNT)
    logits = compute_log_probabilities(probabilities) / CANDIDATE_TEMPERATURES[:, None, None]
    mean_confidences = logits.softmax(2).amax(2).mean(1)
    return float(CANDIDATE_TEMPERATURES[(mean_confidences - accuracy).abs().argmin()])
