"""The features in which labellers cluster the target and propagate labels."""

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import Clouds
from pcda.labellers.clusters import compute_eigenvalue_ratios
from pcda.models import Network

DESCRIPTOR_WEIGHT = 1.2  # of the shape descriptors, relative to the learned features
EIGENVALUE_WEIGHT = 2.0  # of the eigenvalue ratios, relative to the log extents
DESCRIPTOR_POINT_COUNT = 128


def compute_shape_descriptors(network: Network, clouds: Clouds) -> Tensor:
    """Return log extents and eigenvalue ratios `[B, 6]` on the CPU; training changes neither."""
    point_count = min(DESCRIPTOR_POINT_COUNT, network.num_points)
    ratios = compute_eigenvalue_ratios(clouds["points"][:, :point_count].contiguous())
    return torch.cat([network.compute_extents(clouds), EIGENVALUE_WEIGHT * ratios], 1).cpu()


def normalize_features(features: Tensor, descriptors: Tensor) -> tuple[Tensor, Tensor]:
    """Center features and scale them to unit norm.

    Args:
        features: Learned features, shape `[N, D]`.
        descriptors: The results of `compute_shape_descriptors`, shape `[N, 6]`.

    Returns:
        The learned features `[N, D]`, and those joined with the descriptors, `[N, D + 6]`.
    """
    descriptors = descriptors - descriptors.mean(0)
    rms_norm = descriptors.square().sum(1).mean().sqrt().clamp_min(1e-6)
    descriptors = DESCRIPTOR_WEIGHT * descriptors / rms_norm
    learned_features = functional.normalize(features - features.mean(0))
    return learned_features, functional.normalize(torch.cat([learned_features, descriptors], 1))
