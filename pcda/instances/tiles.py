"""Division of a large scene into overlapping tiles, and stitching of their instances."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcda.instances.graph import Array, Edges, label_components

CHUNK_POINTS = 2**20
MAX_TILE_SIDE = 600.0  # in meters
OVERLAP = 4.0  # the width of the band that is segmented with a tile, in meters
CONTEXT_WIDTH = 64.0  # the width of the subsampled band that support removal sees, in meters
MAX_CONTEXT_POINTS = 2**20


class Tile(NamedTuple):
    """A rectangle of the scene.

    Attributes:
        indices: The points in the rectangle or within `OVERLAP` of it, shape `[M]`.
        distances: Their distances from the rectangle, which are negative inside, shape `[M]`.
        context: A subsample of the points around those, shape `[C]`.
    """

    indices: Array
    distances: Array
    context: Array


def iterate_tiles(points: Array, indices: Array, basis: Array, max_points: int) -> Iterator[Tile]:
    """Bisect a scene recursively, so that every point is inside exactly one tile.

    Args:
        points: Coordinates, shape `[N, 3]`.
        indices: The indices of the valid points.
        basis: The matrix `[3, 2]` that maps a point to horizontal coordinates in meters.
        max_points: The number of points above which a tile is bisected, excluding the overlap.

    Yields:
        The tiles.
    """

    def compute_distances(positions: Array, bounds: Array) -> Array:
        x, y = positions.T
        # The lower bound is inclusive and the upper bound exclusive.
        lower = np.nextafter(bounds[0], -np.inf)
        return np.maximum.reduce([lower[0] - x, x - bounds[1, 0], lower[1] - y, y - bounds[1, 1]])

    def select_points(candidates: Array, bounds: Array) -> tuple[Array, int, Array]:
        """Return the candidates in the overlap or inside, and the count and box of the latter."""
        selections, count, box = [], 0, np.array([[np.inf] * 2, [-np.inf] * 2])
        for start in range(0, len(candidates), CHUNK_POINTS):
            chunk = candidates[start : start + CHUNK_POINTS]
            positions = _project_points(points.take(chunk, 0), basis)
            distances = compute_distances(positions, bounds)
            selections.append(chunk[distances < OVERLAP])
            count += int((is_inside := distances < 0).sum())
            for axis, values in enumerate(positions.T):
                box[0, axis] = values[is_inside].min(initial=box[0, axis])
                box[1, axis] = values[is_inside].max(initial=box[1, axis])
        return np.concatenate(selections), count, box

    if len(indices) <= max_points:
        positions = _project_points(points.take(indices, 0), basis)
        if np.ptp(positions, axis=0).max() <= MAX_TILE_SIDE:
            yield Tile(indices, np.full(len(indices), -1.0), indices[:0])
            return
    context = indices[:: len(indices) // MAX_CONTEXT_POINTS + 1]
    context_positions = _project_points(points[context], basis)
    pending = [(indices, np.array([[-np.inf] * 2, [np.inf] * 2]))]
    while pending:
        candidates, bounds = pending.pop()
        candidates, count, box = select_points(candidates, bounds)
        sides = box[1] - box[0]
        if sides.max() > MAX_TILE_SIDE or (count > max_points and sides.max() > 2 * OVERLAP):
            axis = sides.argmax()
            lower_half, upper_half = bounds.copy(), bounds.copy()
            lower_half[1, axis] = upper_half[0, axis] = box[:, axis].mean()
            pending += [(candidates, upper_half), (candidates, lower_half)]
        elif count:
            distances = compute_distances(
                _project_points(points.take(candidates, 0), basis), bounds
            )
            is_outside = compute_distances(context_positions, bounds) >= OVERLAP
            is_context = is_outside & (compute_distances(context_positions, box) < CONTEXT_WIDTH)
            yield Tile(candidates, distances, context[is_context])


def _project_points(points: Array, basis: Array) -> Array:
    """Return `points @ basis` in column-major order, with the same rounding in any chunk."""
    columns = [
        sum(points[:, k] * basis[k, axis] for k in range(3) if basis[k, axis]) for axis in (0, 1)
    ]
    return np.array(columns).T


class TileStitcher:
    """Joins the instances of adjacent tiles that cover the same points in their overlap.

    Args:
        instances: The array `[N]` that receives each point's instance.
    """

    def __init__(self, instances: Array) -> None:
        self.instances = instances
        self._instance_count = 0
        self._bands: list[tuple[Array, Array]] = []

    def add_tile(self, tile: Tile, instances: Array) -> None:
        """Record the `instances` `[M]` of a tile's points, which are positive for objects."""
        instances = np.where(instances > 0, instances + self._instance_count, instances)
        self._instance_count = max(self._instance_count, int(instances.max()))
        is_inside = tile.distances < 0
        self.instances[tile.indices[is_inside]] = instances[is_inside]
        # The outer half of the overlap is unreliable, because its neighborhoods are truncated.
        is_in_band = ~is_inside & (tile.distances < OVERLAP / 2) & (instances > 0)
        self._bands.append((tile.indices[is_in_band], instances[is_in_band].astype(np.int32)))

    def merge_instances(self) -> None:
        """Join the instances, and renumber them consecutively from 1, in place."""
        links = [self._find_links(*band) for band in self._bands]
        roots = label_components(self._instance_count + 1, Edges(*np.concatenate(links, axis=1)))
        starts = range(0, len(self.instances), CHUNK_POINTS)
        chunks = [self.instances[start : start + CHUNK_POINTS] for start in starts]
        is_used = np.zeros(len(roots), bool)
        for chunk in chunks:
            is_used[roots[chunk[chunk > 0]]] = True
        numbers = np.cumsum(is_used)[roots]
        for chunk in chunks:
            chunk[chunk > 0] = numbers[chunk[chunk > 0]]

    def _find_links(self, indices: Array, local: Array) -> Array:
        """Return the pairs `[2, L]` in which most of an owner's band points have one instance."""
        owners = self.instances[indices].astype(np.int64)
        keys, counts = np.unique((owners << 32 | local)[owners > 0], return_counts=True)
        pairs = np.stack([keys >> 32, keys & 0xFFFFFFFF])
        groups = np.unique(pairs[0], return_inverse=True)[1]
        return pairs[:, 2 * counts > np.bincount(groups, counts)[groups]]
