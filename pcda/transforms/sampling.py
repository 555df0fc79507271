"""Sampling of the network's input points in training."""

import torch

from pcda import ops
from pcda.clouds import Clouds, take_points


def sample_farthest_points(clouds: Clouds, count: int) -> Clouds:
    """Apply farthest point sampling from a random start point.

    Args:
        clouds: A batch of B clouds of N points.
        count: The number of points to sample.

    Returns:
        B clouds of `count` points, with duplicates last; or `clouds` itself if N equals `count`.
    """
    points = clouds["points"]
    if points.shape[1] == count:
        return clouds
    start = torch.randint(points.shape[1], (len(points),), device=points.device)
    return take_points(clouds, ops.farthest_point_sample(points, count, start))
