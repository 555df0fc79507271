"""Detection of organized point clouds, whose array `[H, W, C]` has the shape of a batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.errors import require
from pcda.io.readers.columns import MAX_UNNAMED_COLUMNS

MAX_SAMPLED_LINES = 32
# Bounds on the distance between adjacent entries, relative to that between random entries of a row
# or column. The ratio is about 3.4 / H for a smooth surface, and about 1 for a batch.
MAX_ORGANIZED_RATIO, MIN_BATCH_RATIO = 0.5, 0.7


def is_organized_cloud(array: NDArray[Any]) -> bool:
    """Return whether an array is one organized cloud, as opposed to a batch of clouds.

    In an organized cloud, entries that are adjacent in a row or a column are also adjacent in
    space. Entries that are NaN, infinite or zero are ignored.

    Args:
        array: Shape `[H, W, C]` or `[clouds, n, C]`, where the last axis starts with x, y and z.

    Raises:
        PcdaError: If the coordinates support neither interpretation.
    """
    if array.ndim != 3 or array.dtype.kind not in "fiu":
        return False
    if not 3 <= array.shape[2] <= MAX_UNNAMED_COLUMNS:
        return False
    grid = array[..., :3]
    is_valid = np.isfinite(grid).all(2) & grid.any(2)
    row_step, row_spread = _measure_lines(grid, is_valid)
    column_step, column_spread = _measure_lines(grid.swapaxes(0, 1), is_valid.T)
    if not row_spread or not column_spread:
        return False
    # The last term excludes a batch of distant objects that are sorted by their position.
    ratio = max(row_step / row_spread, column_step / column_spread, column_step / row_spread)
    require(
        not MAX_ORGANIZED_RATIO < ratio < MIN_BATCH_RATIO,
        f"The array of shape {array.shape} may be one organized cloud or {len(array)} clouds. "
        f"Pass array.reshape(-1, {array.shape[2]}) for one cloud, or list(array) for a batch.",
    )
    return ratio <= MAX_ORGANIZED_RATIO


def _measure_lines(grid: NDArray[Any], is_valid: NDArray[np.bool_]) -> tuple[float, float]:
    """Return the median distances between consecutive and between random points of a row."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(is_valid.sum(1) > 1))[:MAX_SAMPLED_LINES]
    lines = [grid[row, is_valid[row]].astype(np.float64) for row in rows]
    if not lines:
        return 0.0, 0.0
    return _compute_median_step(lines), _compute_median_step(list(map(rng.permutation, lines)))


def _compute_median_step(lines: list[NDArray[np.float64]]) -> float:
    steps = np.concatenate([np.diff(line, axis=0) for line in lines])
    return float(np.median(np.linalg.norm(steps, axis=1)))
