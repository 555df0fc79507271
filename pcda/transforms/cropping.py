"""Transforms that remove points, to simulate partial scans of complete shapes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from torch import Tensor
from torch.nn import functional

from pcda.clouds import Clouds, keep_points, take_first_points
from pcda.errors import require
from pcda.geometry.visibility import (
    compute_frontmost_mask,
    compute_visibility_mask,
    transform_to_camera_frame,
)
from pcda.registry import TRANSFORMS
from pcda.transforms.base import Changes, CorruptionTransform, register_corruption_transform
from pcda.transforms.geometry import normalize_to_unit_ball
from pcda.transforms.regions import sample_neighborhood


def keep_smallest_values(values: Tensor, kept: Tensor, counts: Tensor) -> Tensor:
    """Restrict a mask to the points with the smallest values.

    Args:
        values: A value for each point, shape `[B, N]`.
        kept: The mask of eligible points, shape `[B, N]`.
        counts: The number of points to keep in each cloud, shape `[B, 1]`.

    Returns:
        A subset of `kept`, shape `[B, N]`.
    """
    masked_values = values.masked_fill(~kept, math.inf)
    if masked_values.is_cpu:  # NumPy sorts several times faster
        sorted_values = torch.from_numpy(np.sort(masked_values.detach().numpy()))
    else:
        sorted_values = masked_values.sort().values
    return kept & (values <= sorted_values.gather(1, (counts - 1).clamp(0, kept.shape[1] - 1)))


def merge_views(
    visible: Tensor,
    sample_view_mask: Callable[[Tensor | slice], Tensor],
    max_views: int,
    severity: Tensor,
) -> Tensor:
    """Add the points of further views to a visibility mask; a lower severity adds more views.

    Args:
        visible: The mask of the first view, shape `[B, N]`. It is updated in place.
        sample_view_mask: Returns the mask of a new random view for the clouds that it is given as
            an index into the batch.
        max_views: The number of views at the lowest severity. Severity 1 has one view.
        severity: Values from 0 to 1, shape `[B, 1]`.

    Returns:
        The union of each cloud's masks, shape `[B, N]`.
    """
    for view in range(1, max_views):
        has_view = severity[:, 0] <= 1 - view / max_views
        if visible.is_cpu:
            visible[has_view] |= sample_view_mask(has_view)
        else:  # boolean indexing would synchronize with the device
            visible |= sample_view_mask(slice(None)) & has_view[:, None]
    return visible


def format_view_count(max_views: int, severity: float) -> str:
    """Format the number of views that `merge_views` merges just below `severity`."""
    view_count = max_views + 1 - max(1, math.ceil(severity * max_views))
    return "1 view" if view_count == 1 else f"{view_count} views"


@register_corruption_transform
class PlaneCrop(CorruptionTransform):
    """Crop each cloud by a plane with a random normal.

    Args:
        keep: The fraction of points that remain at severity 1.
    """

    def __init__(self, keep: float = 0.735) -> None:
        require(0 < keep <= 1, f"PlaneCrop: keep must be above 0 and at most 1, not {keep}.")
        self.keep = keep

    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        points, kept = clouds["points"], clouds["kept"]
        projections = (points * torch.randn_like(points[:, :1])).sum(2)
        counts = kept.sum(1, keepdim=True) * (1 - severity * (1 - self.keep))
        return {"kept": keep_smallest_values(projections, kept, counts.round().long())}

    def transform(self, clouds: Clouds) -> Clouds:
        """Crop and truncate the clouds; all keep the same point count, so none is padded."""
        count = max(1, round(self.keep * clouds["points"].shape[1]))
        return take_first_points(super().transform(clouds), count)

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"{severity * (1 - self.keep):.0%} of points removed"


@TRANSFORMS.register_module()
class DropPatch(BaseTransform):
    """Remove the nearest neighbors of a random point from each cloud.

    Args:
        share: The fraction of points to remove.
    """

    def __init__(self, share: float = 0.36) -> None:
        require(0 < share < 1, f"DropPatch: share must be between 0 and 1, not {share}.")
        self.share = share

    def transform(self, clouds: Clouds) -> Clouds:
        points = clouds["points"]
        patch = sample_neighborhood(points, max(1, int(self.share * points.shape[1])))
        kept = torch.ones_like(points[..., 0], dtype=torch.bool)
        return keep_points(clouds, kept.scatter(1, patch, False))


@register_corruption_transform
class SelfOcclusion(CorruptionTransform):
    """Keep the points that are visible to an orthographic camera in a random direction.

    Args:
        cell: The cell size of a grid in which only the frontmost points remain, as in MetaSets.
            With None, all points on unoccluded surfaces remain.
        views: The number of merged views at the lowest severity. Severity 1 has one view.
        elevations: The minimum and maximum camera elevation, in degrees.
    """

    def __init__(
        self, cell: float | None = 0.022, views: int = 1, elevations: Sequence[float] = (-90, 90)
    ) -> None:
        require(cell is None or cell >= 0.003, f"SelfOcclusion: cell must be >= 0.003, not {cell}.")
        require(views > 0, f"SelfOcclusion: views must be positive, not {views}.")
        is_range = len(elevations) == 2 and elevations[0] <= elevations[1]
        require(is_range, f"SelfOcclusion: elevations must be [low, high], not {elevations}.")
        self.cell, self.views, self.elevations = cell, views, [math.radians(e) for e in elevations]

    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        points = clouds["points"] if self.cell else normalize_to_unit_ball(clouds)["points"]
        visible = merge_views(
            self._sample_view_mask(points),
            lambda indices: self._sample_view_mask(points[indices]),
            self.views,
            severity,
        )
        return {"kept": clouds["kept"] & visible}

    def _sample_view_mask(self, points: Tensor) -> Tensor:
        azimuths = points.new_empty(len(points)).uniform_(0, 2 * math.pi)
        camera_points = transform_to_camera_frame(
            points, azimuths, torch.empty_like(azimuths).uniform_(*self.elevations)
        )
        return (
            compute_frontmost_mask(camera_points, self.cell)
            if self.cell
            else compute_visibility_mask(camera_points)
        )

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return format_view_count(self.views, severity)


@TRANSFORMS.register_module()
class UnevenDensity(BaseTransform):
    """Drop points with a probability proportional to their distance from a random unit vector.

    Args:
        gate: The factor in the drop probability `gate * distance / 2`.
    """

    def __init__(self, gate: float = 1.4) -> None:
        self.gate = gate

    def transform(self, clouds: Clouds) -> Clouds:
        points = clouds["points"]
        anchor = functional.normalize(torch.randn_like(points[:, :1]), dim=2)
        drop_probabilities = self.gate * (points - anchor).norm(dim=2) / 2
        return keep_points(clouds, torch.rand_like(drop_probabilities) >= drop_probabilities)
