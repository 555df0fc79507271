"""Corrections of a network's class probabilities on the target."""

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import UNLABELLED

ALIGNMENT_STEPS = 30
TOP_FRACTION, MIN_TOP_COUNT = 0.004, 3  # of the target clouds, as evidence for each class
PRESENCE_MARGIN, PRESENCE_SCALE = 0.2, 0.15  # in log odds
MIN_PRESENCE = 0.01
PROPAGATION_STEPS = 300
KERNEL_AMPLITUDE = 6.0
KERNEL_LENGTH_SCALE = 0.4  # in cosine distance


def estimate_class_presence(target: Tensor, simulated: Tensor, simulated_labels: Tensor) -> Tensor:
    """Estimate which classes occur in the target, without its labels.

    Under a domain shift, an absent class still collects predictions. But only for a class that is
    present do the most confident of them exceed the median confidence on simulated scans of that
    class. The comparison cancels the network's bias toward or against each class.

    Args:
        target: Class probabilities of the target clouds, shape `[N, classes]`.
        simulated: Class probabilities of simulated source scans, shape `[M, classes]`.
        simulated_labels: Their classes, shape `[M]`. A class that has none counts as present.

    Returns:
        A weight for each class, shape `[classes]`, which is near 1 if the class is present and
        near `MIN_PRESENCE` if it is absent.
    """
    top_count = min(len(target), max(MIN_TOP_COUNT, int(TOP_FRACTION * len(target))))
    top_log_odds = target.logit(1e-6).topk(top_count, dim=0).values.mean(0)
    medians = [
        simulated[simulated_labels == index, index].median() for index in range(target.shape[1])
    ]
    margins = top_log_odds - torch.stack(medians).logit(1e-6)
    presence = ((margins - PRESENCE_MARGIN) / PRESENCE_SCALE).sigmoid().nan_to_num(1)
    return presence.clamp_min(MIN_PRESENCE)


def align_distribution(probabilities: Tensor, prior: Tensor, strength: float) -> Tensor:
    """Shift the predicted class distribution toward `prior` with a per-class logit bias.

    Confident predictions are nearly unaffected.

    Args:
        probabilities: Shape `[N, classes]`.
        prior: The expected class distribution, shape `[classes]`.
        strength: From 0, which changes nothing, to 1, which makes the marginals equal `prior`.

    Returns:
        The corrected probabilities, shape `[N, classes]`.
    """
    logits, bias = probabilities.clamp_min(1e-8).log(), torch.zeros(probabilities.shape[1])
    for _ in range(ALIGNMENT_STEPS):
        bias = strength * (bias - ((logits + bias).softmax(1).mean(0) / prior).log())
    return (logits + bias).softmax(1)


def propagate_labels(probabilities: Tensor, features: Tensor, given: Tensor) -> Tensor:
    """Propagate the user's labels to clouds with similar features.

    The result is the MAP estimate of a Gaussian process classifier whose prior mean is the
    network's logits, so a label that the network already predicts has little effect.

    Args:
        probabilities: Shape `[N, classes]`.
        features: Unit-norm features, shape `[N, D]`.
        given: The user's label or `UNLABELLED` for each cloud, shape `[N]`.

    Returns:
        The corrected probabilities, shape `[N, classes]`.
    """
    is_labeled = given != UNLABELLED
    if not is_labeled.any():
        return probabilities
    kernel = (
        KERNEL_AMPLITUDE * ((features @ features[is_labeled].T - 1) / KERNEL_LENGTH_SCALE).exp()
    )
    logits = (probabilities + 0.01).log()
    targets = functional.one_hot(given[is_labeled], probabilities.shape[1])
    labeled_logits, labeled_kernel = logits[is_labeled], kernel[is_labeled]
    weights = torch.zeros(targets.shape)
    step_size = 1 / (1 + labeled_kernel.sum(1).max() / 2)
    for _ in range(PROPAGATION_STEPS):
        residuals = targets - (labeled_logits + labeled_kernel @ weights).softmax(1)
        weights += step_size * (residuals - weights)
    return (logits + kernel @ weights).softmax(1)
