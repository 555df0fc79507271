"""Separation of outdoor objects, including poles and facades from the vegetation beside them."""

import numpy as np
from scipy.spatial import KDTree

from pcda.errors import require
from pcda.instances.base import Z_AXIS, InstanceSegmenter, build_leveling_rotation
from pcda.instances.graph import (
    Array,
    Edges,
    absorb_fragments,
    average_by_group,
    build_edges,
    compact_labels,
    compute_group_range,
    discard_small_regions,
    dot_rows,
    estimate_spacing,
    find_neighbors,
    fit_local_planes,
    label_components,
    voxelize_points,
)
from pcda.registry import SEGMENTERS

NEIGHBOR_COUNT = 12
NEIGHBOR_RADIUS = 6.0  # in voxels
LINK_RANK = 6  # two voxels are connected if each is among this many neighbors of the other
LINK_RADIUS = 1.5  # or if they are within this many voxels
MIN_PART_VOXELS = 20  # a smaller region joins an adjacent one
MAX_PLANE_RESIDUAL = 0.25  # in voxels
MIN_NORMAL_COSINE = 0.95
# The remaining lengths are in meters, and the areas in square meters.
MIN_WALL_HEIGHT, MIN_WALL_AREA, MIN_ROOF_AREA = 1.4, 3.2, 25.0
MAX_STEM_WIDTH, MIN_STEM_HEIGHT, STEM_CLEARANCE = 0.55, 0.6, 0.45
POLE_RADIUS, CROWN_RADIUS = 0.22, 1.5
MIN_CROWN_VOXELS = 30


@SEGMENTERS.register_module()
class OutdoorSegmenter(InstanceSegmenter):
    """Clusters by a distance that adapts to the density, and cuts around facades and poles.

    Args:
        min_voxel_size: The voxel size in meters, unless the point spacing is larger.
        min_points: The point count below which a cluster is no object.
    """

    def __init__(self, min_voxel_size: float = 0.2, min_points: int = 15) -> None:
        require(min_voxel_size > 0, f"min_voxel_size must be positive, not {min_voxel_size}.")
        self.min_voxel_size, self.min_points = min_voxel_size, min_points

    def __call__(self, points: Array, up: Array = Z_AXIS, viewpoint: Array | None = None) -> Array:
        """See `InstanceSegmenter`."""
        voxel_size = max(self.min_voxel_size, 1.3 * estimate_spacing(points))
        centers, voxel_indices = voxelize_points(points @ build_leveling_rotation(up), voxel_size)
        distances, neighbors = find_neighbors(centers, NEIGHBOR_COUNT, NEIGHBOR_RADIUS * voxel_size)
        radii = distances[:, LINK_RANK].clip(LINK_RADIUS * voxel_size, NEIGHBOR_RADIUS * voxel_size)
        edges = build_edges(neighbors, distances <= np.minimum(radii[:, None], radii[neighbors]))
        is_facade = _find_facades(centers, neighbors, edges, voxel_size)
        poles = _find_poles(centers, distances, neighbors, is_facade, voxel_size)
        kinds = np.where(poles >= 0, 2, is_facade)
        labels = label_components(
            len(centers), edges.select_subset(kinds[edges.first] == kinds[edges.second])
        )
        labels = compact_labels(np.where(poles >= 0, len(centers) + poles, labels))
        weights = np.where(poles >= 0, MIN_PART_VOXELS, 1)
        labels = absorb_fragments(labels, edges, MIN_PART_VOXELS, weights)
        return discard_small_regions(labels[voxel_indices], self.min_points)


def _find_facades(centers: Array, neighbors: Array, edges: Edges, voxel_size: float) -> Array:
    """Return whether each voxel is on a smooth surface that is larger than a car's side."""
    normals, deviations = fit_local_planes(centers, neighbors)
    residuals = deviations[:, 0]
    is_planar = (residuals < MAX_PLANE_RESIDUAL * voxel_size) & (deviations[:, 1] > 2.5 * residuals)
    smooth = edges.select_subset(is_planar[edges.first] & is_planar[edges.second])
    cosines = abs(dot_rows(normals[smooth.first], normals[smooth.second]))
    labels = label_components(len(centers), smooth.select_subset(cosines > MIN_NORMAL_COSINE))
    bottoms, tops = compute_group_range(centers[:, 2], labels)
    areas = np.bincount(labels) * voxel_size**2
    is_wall = (areas >= MIN_WALL_AREA) & (tops - bottoms > MIN_WALL_HEIGHT)
    is_facade = (is_wall | (areas >= MIN_ROOF_AREA))[labels]
    # The neighborhoods at a surface's border are not planar, but the voxels are on its plane.
    for inner, outer in edges, edges[::-1]:
        is_border = is_facade[inner] & ~is_facade[outer]
        inner, outer = inner[is_border], outer[is_border]
        offsets = dot_rows(centers[outer] - centers[inner], normals[inner])
        is_coplanar = abs(offsets) < 0.75 * voxel_size
        is_facade[outer[is_coplanar]] = True
        normals[outer[is_coplanar]] = normals[inner[is_coplanar]]
    return is_facade


def _find_stems(
    centers: Array, distances: Array, neighbors: Array, is_facade: Array, voxel_size: float
) -> tuple[Array, Array]:
    """Return the axes `[S, 2]` and top heights `[S]` of stacks of thin cross sections."""
    heights = centers[:, 2]
    layers = np.floor(heights / voxel_size)
    squared_gaps = distances**2 - (heights[neighbors] - heights[:, None]) ** 2  # horizontal
    is_in_section = (layers[neighbors] == layers[:, None]) & (squared_gaps < STEM_CLEARANCE**2)
    sections = label_components(len(centers), build_edges(neighbors, is_in_section))
    sides = [np.subtract(*compute_group_range(centers[:, axis], sections)) for axis in (0, 1)]
    is_thin = (np.hypot(*sides) < MAX_STEM_WIDTH)[sections] & ~is_facade
    is_stacked = is_thin[:, None] & is_thin[neighbors] & (squared_gaps < (MAX_STEM_WIDTH / 2) ** 2)
    stacks = label_components(len(centers), build_edges(neighbors, is_stacked))
    bottoms, tops = compute_group_range(heights, stacks)
    axes = average_by_group(centers[:, :2], stacks)
    variances = average_by_group((centers[:, :2] - axes[stacks]) ** 2, stacks).sum(1)
    is_stem = (tops - bottoms > MIN_STEM_HEIGHT) & (np.bincount(stacks) >= 4)
    is_stem &= variances < (MAX_STEM_WIDTH / 3) ** 2
    axes, tops = axes[is_stem], tops[is_stem]
    # A sign or a branch divides a pole into several stacks on one axis.
    pairs = KDTree(axes).query_pairs(MAX_STEM_WIDTH / 2, output_type="ndarray")
    stems = label_components(len(axes), Edges(*pairs.T))
    return average_by_group(axes, stems), compute_group_range(tops, stems)[0]


def _find_poles(
    centers: Array, distances: Array, neighbors: Array, is_facade: Array, voxel_size: float
) -> Array:
    """Return each voxel's pole, or -1. A stem below the center of a crown is a trunk instead."""
    poles = np.full(len(centers), -1)
    axes, tops = _find_stems(centers, distances, neighbors, is_facade, voxel_size)
    if not len(axes):
        return poles
    radii, stems = KDTree(axes).query(centers[:, :2], distance_upper_bound=CROWN_RADIUS)
    indices = np.flatnonzero(np.isfinite(radii) & ~is_facade)
    radii, stems = radii[indices], stems[indices]
    elevations = centers[indices, 2] - tops[stems]
    is_crown = (radii > POLE_RADIUS) & (elevations > 0) & (elevations < 2)
    crown_sizes = np.bincount(stems, is_crown, len(axes))
    offsets = (centers[indices, :2] - axes[stems]) * is_crown[:, None]
    offset_sums = np.hypot(*(np.bincount(stems, column, len(axes)) for column in offsets.T))
    is_trunk = (crown_sizes >= MIN_CROWN_VOXELS) & (offset_sums < CROWN_RADIUS / 3 * crown_sizes)
    is_pole = (radii < POLE_RADIUS) & ~is_trunk[stems]
    poles[indices[is_pole]] = stems[is_pole]
    return poles
