"""Mixture proportion estimation and two-sample statistics for descriptor vectors."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

PROBE_STEPS = 400
PROBE_BATCH_SIZE = 256
PROBE_LEARNING_RATE = 1e-2
FOLD_COUNT = 4
LDA_SHRINKAGE = 0.05
# EM is stopped early: at convergence it puts all mass on one level, even if none fits well.
EM_STEPS = 8


@torch.enable_grad()
def _train_probe(features: Tensor, levels: Tensor, shape: torch.Size) -> nn.Module:
    hidden = nn.Linear(features.shape[1], 64), nn.GELU()
    probe = nn.Sequential(*hidden, nn.Linear(64, shape.numel()), nn.Unflatten(1, shape))
    optimizer = torch.optim.AdamW(
        probe.parameters(), PROBE_LEARNING_RATE, weight_decay=0.3, fused=True
    )
    for step, indices in enumerate(torch.randint(len(features), (PROBE_STEPS, PROBE_BATCH_SIZE))):
        optimizer.param_groups[0]["lr"] = PROBE_LEARNING_RATE * (1 - step / PROBE_STEPS)
        optimizer.zero_grad()
        functional.cross_entropy(probe(features[indices]).mT, levels[indices]).backward()
        optimizer.step()
    return probe.requires_grad_(False)


def estimate_level_probabilities(
    simulated: Tensor, levels: Tensor, observed: Tensor, initial: Tensor
) -> Tensor:
    """Estimate the level probabilities of D corruptions in unlabeled samples.

    A probe classifier is trained to predict `levels` from `simulated`. The EM algorithm of Saerens
    et al. (2002) then estimates the class priors from its outputs on `observed`.

    Args:
        simulated: Descriptors of simulated clouds, shape `[S, F]`.
        levels: Their level indices, shape `[S, D]`.
        observed: Descriptors of unlabeled clouds, shape `[M, F]`.
        initial: The probabilities of the L levels at which EM starts, shape `[D, L]`.

    Returns:
        The estimated probabilities, shape `[D, L]`.
    """
    deviation, mean = torch.std_mean(simulated, 0)
    simulated, observed = (
        ((features - mean) / (deviation + 1e-6)).clamp(-4, 4) for features in (simulated, observed)
    )
    probe, probabilities = _train_probe(simulated, levels, initial.shape), initial
    log_likelihoods = probe(observed).log_softmax(2) - probe(simulated).softmax(2).mean(0).log()
    for _ in range(EM_STEPS):
        probabilities = (log_likelihoods + probabilities.log()).softmax(2).mean(0)
    return probabilities


def compute_separability(first: Tensor, second: Tensor) -> float:
    """Compute the cross-validated accuracy of linear discriminant analysis on two samples.

    Args:
        first: Feature vectors, shape `[M, F]`.
        second: Feature vectors, shape `[N, F]`.

    Returns:
        The balanced accuracy, which is about 0.5 if both have the same distribution.
    """
    # Imported lazily to keep start-up fast.
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    features = torch.cat([first, second])
    features = ((features - features.mean(0)) / (features.std(0) + 1e-6)).clamp(-4, 4)
    indices = np.arange(len(features))
    labels, folds = indices >= len(first), PredefinedSplit(indices % FOLD_COUNT)
    classifier = LinearDiscriminantAnalysis("lsqr", shrinkage=LDA_SHRINKAGE, priors=[0.5, 0.5])
    predictions = cross_val_predict(classifier, features.double().numpy(), labels, cv=folds)
    return float(balanced_accuracy_score(labels, predictions))


def compute_energy_distance(first: Tensor, second: Tensor) -> Tensor:
    """Compute the energy distance between two samples (Székely and Rizzo, 2013).

    Args:
        first: Feature vectors, shape `[M, F]`.
        second: Feature vectors, shape `[N, F]`.

    Returns:
        A scalar, which tends to 0 if both have the same distribution.
    """
    within = torch.cdist(first, first).mean() + torch.cdist(second, second).mean()
    return 2 * torch.cdist(first, second).mean() - within
