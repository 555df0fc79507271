"""An index of rendered views, which proposes models and initial poses for a scan."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from pcda.registration.descriptors import describe_view
from pcda.registration.jit import Array
from pcda.registration.model import VIEW_COUNT, VIEW_ROTATIONS, SurfaceModel
from pcda.registration.poses import build_poses

ROLL_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
ROLL_ROTATIONS = Rotation.from_rotvec(ROLL_ANGLES[:, None] * [0, 0, 1]).as_matrix()
QUERY_POINT_COUNT = 384
# The range of a view's radius relative to the scan's. Occlusion makes a scan smaller than the view.
MIN_RADIUS_RATIO, MAX_RADIUS_RATIO = 0.7, 1.8
EXPECTED_RADIUS_RATIO = 1.05
RADIUS_PENALTY = 1.0


def select_top_per_group(scores: Array, groups: Array, count: int, max_per_group: int) -> Array:
    """Return the indices of the `count` highest scores, with at most `max_per_group` per group."""
    order = np.argsort(-scores)
    by_group = np.argsort(groups[order].astype(np.uint16), kind="stable")
    sorted_groups = groups[order][by_group]
    ranks = np.empty(len(order), int)
    ranks[by_group] = np.arange(len(order)) - sorted_groups.searchsorted(sorted_groups)
    return order[ranks < max_per_group][:count]


class ViewIndex:
    """The view descriptors of several models, sorted by size. It keeps no reference to a model.

    Args:
        models: The models. They are numbered in this order.
    """

    def __init__(self, models: Iterable[SurfaceModel]) -> None:
        views = [(m.view_descriptors, m.view_centroids, m.view_radii) for m in models]
        descriptors, centroids, radii = (np.concatenate(v) for v in zip(*views, strict=True))
        order = np.argsort(radii)
        self.model_count = len(views)
        self.model_indices, self.view_indices = np.divmod(order, VIEW_COUNT)
        self.descriptors, self.centroids = descriptors[order], centroids[order]
        self.radii = radii[order]

    def propose_poses(
        self, points: Array, is_enabled: Array, count: int, max_per_model: int
    ) -> tuple[Array, Array]:
        """Find the views that resemble a scan, in one matrix product.

        Args:
            points: The scan in random order, in a frame whose +z is the view direction, shape
                `[N, 3]`.
            is_enabled: Which models to search, shape `[model_count]`.
            count: The maximum number of hypotheses.
            max_per_model: The maximum number of hypotheses for one model.

        Returns:
            Each hypothesis's model index, shape `[H]`, and its transform of `points` into the
            centered model, shape `[H, 4, 4]`. H is 0 if no view has a plausible size.
        """
        points = points[:QUERY_POINT_COUNT]
        queries, centroid, radius = describe_view(points, np.ones(len(points)), ROLL_ANGLES)
        start, stop = self.radii.searchsorted(
            [MIN_RADIUS_RATIO * radius, MAX_RADIUS_RATIO * radius]
        )
        rows = start + np.flatnonzero(is_enabled[self.model_indices[start:stop]])
        # A slice avoids a copy of the descriptors.
        scores = queries @ self.descriptors[slice(start, stop) if is_enabled.all() else rows].T
        scores -= RADIUS_PENALTY * np.log(self.radii[rows] / radius / EXPECTED_RADIUS_RATIO) ** 2

        best = select_top_per_group(scores.max(0), self.model_indices[rows], count, max_per_model)
        rows, scores = rows[best], scores[:, best]
        is_peak = (scores >= np.roll(scores, 1, 0)) & (scores >= np.roll(scores, -1, 0))
        rolls, columns = np.nonzero(is_peak)
        rows = rows[columns]
        best = select_top_per_group(scores[is_peak], self.model_indices[rows], count, max_per_model)
        rows, rolls = rows[best], rolls[best]

        rotations = VIEW_ROTATIONS[self.view_indices[rows]].swapaxes(1, 2) @ ROLL_ROTATIONS[rolls]
        poses = build_poses(rotations, self.centroids[rows] - rotations @ centroid)
        return self.model_indices[rows], poses
