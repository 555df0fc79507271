"""Removal of ground that is not flat."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from pcda.errors import require
from pcda.instances.base import Z_AXIS, Support, SupportRemover, build_leveling_rotation
from pcda.instances.graph import MAD_TO_STD, Array, estimate_spacing
from pcda.registry import SUPPORTS

MIN_CELL_SIZE = 0.5
MAX_GRID_SIDE = 2048
OUTLIER_WINDOW = 7  # in cells
OUTLIER_DEPTH = 0.4
ELEVATION_TOLERANCE = 0.03
MAX_CURVATURE = 0.24  # the second difference of smooth terrain, per cell size
MIN_GROUND_RATIO = 0.3  # of a smooth region that is restored entirely
MIN_OBJECT_HEIGHT = 0.3


@SUPPORTS.register_module()
class MorphologicalGround(SupportRemover):
    """Removes terrain with a progressive morphological filter, after SMRF (Pingel et al., 2013).

    It needs no sensor position, so it serves single sweeps, merged scans and airborne tiles.

    Args:
        slope: The rise of a feature, per meter of its half-width, above which it is an object.
            Steeper terrain is still ground where it is planar or smooth.
        max_object_width: The width in meters of the widest building.
        min_threshold: The height in meters up to which a point is always ground. The threshold
            increases with the measured roughness of the ground.
    """

    def __init__(
        self, slope: float = 0.1, max_object_width: float = 64.0, min_threshold: float = 0.1
    ) -> None:
        require(slope > 0, f"slope must be positive, not {slope}.")
        self.slope, self.max_object_width = slope, max_object_width
        self.min_threshold = min_threshold

    def __call__(
        self, points: Array, up: Array | None = None, viewpoint: Array | None = None
    ) -> Support:
        """See `SupportRemover`. By default, `up` is z."""
        up = Z_AXIS if up is None else up
        x, y, z = build_leveling_rotation(up).T @ points.T
        extent = max(np.ptp(x), np.ptp(y))
        cell_size = max(MIN_CELL_SIZE, 1.5 * estimate_spacing(points), extent / MAX_GRID_SIDE)
        rows, columns = (x - x.min()) / cell_size, (y - y.min()) / cell_size
        lowest = np.full((int(rows.max()) + 1, int(columns.max()) + 1), np.inf)
        cells = rows.astype(np.int64) * lowest.shape[1] + columns.astype(np.int64)
        np.minimum.at(lowest.reshape(-1), cells, z)
        _remove_low_outliers(lowest)
        is_ground = self._filter_cells(lowest, cell_size)
        is_ground |= _find_smooth_terrain(lowest, is_ground, cell_size)
        terrain = _interpolate_terrain(lowest, is_ground)
        coordinates = [rows - 0.5, columns - 0.5]
        heights = z - ndimage.map_coordinates(terrain, coordinates, order=1, mode="nearest")
        is_support = heights < self._compute_threshold(heights[::8])
        # Away from objects, the threshold is higher, so that curbs and grass are ground.
        has_object = np.zeros(lowest.shape, bool)
        has_object.reshape(-1)[cells[(heights > MIN_OBJECT_HEIGHT) & (heights < 2)]] = True
        is_near_object = ndimage.binary_dilation(has_object).ravel()[cells]
        is_support |= (heights < MIN_OBJECT_HEIGHT) & ~is_near_object
        return Support(is_support, np.zeros(len(points), bool), up)

    def _filter_cells(self, lowest: Array, cell_size: float) -> Array:
        """Return the cells that no opening, with windows of doubling size, lowers by much."""
        is_occupied = np.isfinite(lowest)
        surface, is_ground, radius = lowest, is_occupied.copy(), 1
        while radius * cell_size < self.max_object_width:
            eroded = ndimage.minimum_filter(surface, 2 * radius + 1)
            opened = ndimage.maximum_filter(np.where(is_occupied, eroded, -np.inf), 2 * radius + 1)
            is_ground &= surface < opened + ELEVATION_TOLERANCE + self.slope * radius * cell_size
            surface, radius = np.where(is_occupied, opened, np.inf), 2 * radius
        return is_ground

    def _compute_threshold(self, heights: Array) -> float:
        low_heights = heights[abs(heights) < MIN_OBJECT_HEIGHT]
        if not len(low_heights):
            return self.min_threshold
        median = np.median(low_heights)
        noise = MAD_TO_STD * np.median(abs(low_heights - median))
        return max(self.min_threshold, float(median + 3 * noise))


def _remove_low_outliers(lowest: Array) -> None:
    """Clear the cells that are far below their neighbors, which multipath reflections cause."""
    rows, columns = np.nonzero(np.isfinite(lowest))
    padded = np.pad(lowest.astype(np.float32), OUTLIER_WINDOW // 2, constant_values=np.inf)
    windows = sliding_window_view(padded, (OUTLIER_WINDOW, OUTLIER_WINDOW))[rows, columns]
    windows = np.sort(windows.reshape(len(rows), -1))
    ranks = np.minimum(np.isfinite(windows).sum(1) // 4, 4)
    is_outlier = lowest[rows, columns] < windows[np.arange(len(rows)), ranks] - OUTLIER_DEPTH
    lowest[rows[is_outlier], columns[is_outlier]] = np.inf


def _find_smooth_terrain(lowest: Array, is_ground: Array, cell_size: float) -> Array:
    """Return the smooth regions that are largely ground, including their ridges and summits."""
    grid = np.pad(np.where(np.isfinite(lowest), lowest, np.nan), 1, "reflect", reflect_type="odd")
    curvature = np.maximum(abs(np.diff(grid[:, 1:-1], 2, 0)), abs(np.diff(grid[1:-1], 2, 1)))
    labels, _ = ndimage.label(curvature < MAX_CURVATURE * cell_size)
    ratios = np.bincount(labels.ravel(), is_ground.ravel()) / np.bincount(labels.ravel()).clip(1)
    return (labels > 0) & (ratios > MIN_GROUND_RATIO)[labels]


def _interpolate_terrain(lowest: Array, is_ground: Array) -> Array:
    """Return the terrain's elevation at the center of every cell."""
    nearest = ndimage.distance_transform_edt(
        ~is_ground, return_distances=False, return_indices=True
    )
    terrain = lowest[tuple(nearest)]
    smoothed = ndimage.uniform_filter(terrain, 3)
    # On a slope, a cell's lowest point is at its corner, half a cell's rise below its center.
    rises = [ndimage.correlate1d(smoothed, [-0.5, 0, 0.5], axis) for axis in (0, 1)]
    return np.where(is_ground, terrain, smoothed) + (abs(rises[0]) + abs(rises[1])) / 2
