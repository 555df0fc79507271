"""Sampling of the regions that self-supervised tasks deform."""

import torch
from torch import Tensor

from pcda import ops

CANDIDATE_BALL_COUNT = 8


def compute_cell_indices(points: Tensor, divisions: int) -> Tensor:
    """Assign each point to a cell of a grid over [-1, 1]^3.

    Args:
        points: Coordinates, shape `[B, N, 3]`. Those outside the grid are clamped to it.
        divisions: The number of cells along each axis.

    Returns:
        Flat cell indices, shape `[B, N]`.
    """
    x, y, z = ((points + 1) * (divisions / 2)).long().clamp(0, divisions - 1).unbind(2)
    return (x * divisions + y) * divisions + z


def compute_cell_centers(cells: Tensor, divisions: int) -> Tensor:
    """Return the centers `[..., 3]` of the `cells` `[...]` of `compute_cell_indices`."""
    grid_coordinates = torch.stack(
        [cells // divisions**2, cells // divisions % divisions, cells % divisions], -1
    )
    return (2 * grid_coordinates + 1) / divisions - 1


def _sample_eligible_index(counts: Tensor, min_points: int) -> Tensor:
    """Return `[B, 1]` random indices where `counts >= min_points`, or else of the maximum."""
    eligible = counts >= counts.amax(1, keepdim=True).clamp(max=min_points)
    random_keys = torch.rand(counts.shape, device=counts.device)
    return random_keys.masked_fill(~eligible, -1).argmax(1, keepdim=True)


def sample_cell(points: Tensor, divisions: int, min_points: int) -> tuple[Tensor, Tensor]:
    """Sample one grid cell for each cloud.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        divisions: The number of cells along each axis.
        min_points: The minimum point count. If no cell reaches it, the most populated is used.

    Returns:
        The mask of the cell's points, shape `[B, N]`, and the cell index, shape `[B, 1]`.
    """
    cells = compute_cell_indices(points, divisions)
    counts = cells.new_zeros(len(points), divisions**3)
    selected = _sample_eligible_index(
        counts.scatter_add_(1, cells, torch.ones_like(cells)), min_points
    )
    return cells == selected, selected


def sample_ball(points: Tensor, radius: float, min_points: int) -> tuple[Tensor, Tensor]:
    """Sample one ball around a random point for each cloud.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        radius: The radius of the ball.
        min_points: The minimum point count. If no candidate reaches it, the most populated is used.

    Returns:
        The mask of the ball's points, shape `[B, N]`, and its center, shape `[B, 1, 3]`.
    """
    centers = sample_random_points(points, CANDIDATE_BALL_COUNT)
    inside = (centers[:, :, None] - points[:, None]).square().sum(3) <= radius**2
    selected = _sample_eligible_index(inside.sum(2), min_points)
    return ops.gather(inside, selected)[:, 0], ops.gather(centers, selected)


def sample_random_points(points: Tensor, count: int = 1) -> Tensor:
    """Sample `[B, count, 3]` points uniformly with replacement from `points` `[B, N, 3]`."""
    return ops.gather(
        points, torch.randint(points.shape[1], (len(points), count), device=points.device)
    )


def sample_neighborhood(points: Tensor, count: int) -> Tensor:
    """Sample the nearest neighbors of one random point in each cloud.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        count: The number of neighbors.

    Returns:
        Point indices, shape `[B, min(count, N)]`.
    """
    return ops.knn(sample_random_points(points), points, min(count, points.shape[1]))[:, 0]
