"""The precomputed representation of a CAD model: surfels, a lookup grid and rendered views."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pcda.errors import require
from pcda.registration.descriptors import describe_view
from pcda.registration.jit import Array
from pcda.registration.poses import build_orbit_pose, build_view_rotations, sample_directions
from pcda.registration.rendering import render_surfels
from pcda.registration.surfels import sample_outer_surfels

NEIGHBOR_COUNT = 8
MAX_GRID_SIZE = 56
GRID_MARGIN = 0.2  # in units of the model's radius
VIEW_COUNT = 160
VIEW_SURFEL_COUNT = 1024
VIEW_ROTATIONS = build_view_rotations(sample_directions(VIEW_COUNT))  # model to camera
# Depth sensors rarely measure a surface whose cosine of incidence is below this value.
GRAZING_COSINE = 0.25


@dataclass(frozen=True, eq=False)
class SurfaceModel:
    """A model that is prepared for registration. Create one with `build_surface_model`.

    All lengths are in the scan's unit, and all positions are relative to `center`.

    Attributes:
        center: The center of the bounding box in the model's coordinates, shape `[3]`.
        surfels: Positions and outward normals of the outer surface, shape `[N, 6]`. They are in
            farthest point order, so every prefix is a uniform sample.
        spacing: The distance between adjacent surfels.
        radius: The largest distance of a surfel from `center`.
        neighbors: For each surfel, the nearest surfel that faces the opposite way, followed by
            its nearest neighbors, shape `[N, 1 + NEIGHBOR_COUNT]`.
        grid: The index of the nearest surfel for each cell of a grid that is centered on `center`.
        cell_size: The edge length of a grid cell.
        view_descriptors: The descriptor of each view in `VIEW_ROTATIONS`, shape `[V, D]`.
        view_centroids: The centroid of each view's visible surface, shape `[V, 3]`.
        view_radii: The mean radius of each view's visible surface, shape `[V]`.
    """

    center: Array
    surfels: Array
    spacing: float
    radius: float
    neighbors: Array
    grid: Array
    cell_size: float
    view_descriptors: Array
    view_centroids: Array
    view_radii: Array


def compute_visibility(
    surfels: Array, spacing: float, camera_to_model: Array, surfel_count: int
) -> Array:
    """Return `render_surfels` of the first `surfel_count` surfels, at a matching resolution."""
    spacing *= max(len(surfels) / surfel_count, 1) ** 0.5
    return render_surfels(surfels[:surfel_count], camera_to_model, 0.6 * spacing, spacing)


def _find_neighbors(surfels: Array, spacing: float) -> Array:
    positions, normals = surfels[:, :3], surfels[:, 3:] * 4 * spacing
    _, opposite = KDTree(np.hstack([positions, normals])).query(np.hstack([positions, -normals]))
    _, nearest = KDTree(positions).query(positions, NEIGHBOR_COUNT + 1)
    return np.column_stack([opposite, nearest[:, 1:]]).astype(np.uint16)


def _build_grid(positions: Array, spacing: float, radius: float) -> tuple[Array, float]:
    extents = 2 * (np.abs(positions).max(0) + GRID_MARGIN * radius)
    cell_size = float(max(0.6 * spacing, extents.prod() ** (1 / 3) / MAX_GRID_SIZE))
    shape = np.ceil(extents / cell_size).astype(int)
    coordinates = positions / cell_size + shape / 2
    # The last assignment wins, so each cell stores the surfel that is nearest to its center.
    order = np.argsort(-np.linalg.norm(coordinates % 1 - 0.5, axis=1))
    grid = np.full(shape, -1)
    grid[tuple(coordinates[order].astype(int).T)] = order
    nearest = ndimage.distance_transform_edt(grid < 0, return_distances=False, return_indices=True)
    return grid[tuple(nearest)].astype(np.uint16), cell_size


def _describe_views(surfels: Array, spacing: float, radius: float) -> list[Array]:
    """Return the descriptors, centroids and radii of the views in `VIEW_ROTATIONS`."""
    views = []
    for rotation in VIEW_ROTATIONS:
        camera_to_model = build_orbit_pose(rotation, radius)
        cosines = compute_visibility(surfels, spacing, camera_to_model, VIEW_SURFEL_COUNT)
        # A sheet that is seen edge-on has only grazing surfels, or none.
        indices = np.flatnonzero(cosines >= GRAZING_COSINE * cosines.max())
        points, weights = surfels[indices, :3] @ rotation.T, cosines[indices] + 1e-6
        descriptors, centroid, view_radius = describe_view(points, weights, np.zeros(1))
        views.append((descriptors[0], centroid @ rotation, view_radius))
    return [np.array(values) for values in zip(*views, strict=True)]


def build_surface_model(
    vertices: Array, faces: Array | None = None, scale: float = 1.0
) -> SurfaceModel:
    """Prepare a mesh or a dense cloud for registration. The result is deterministic.

    Args:
        vertices: The mesh's vertices, or the cloud's points, shape `[N, 3]`.
        faces: The triangles, shape `[F, 3]`, in any winding order. `None` denotes a cloud.
        scale: The factor that converts `vertices` to the scan's unit.

    Returns:
        The model, without the surfaces that cannot be seen from outside.
    """
    require(0 < scale < np.inf, f"scale must be positive and finite, not {scale}.")
    surfels, center, spacing = sample_outer_surfels(np.asarray(vertices, np.float64) * scale, faces)
    radius = float(np.linalg.norm(surfels[:, :3], axis=1).max())
    return SurfaceModel(
        center,
        surfels,
        spacing,
        radius,
        _find_neighbors(surfels, spacing),
        *_build_grid(surfels[:, :3], spacing, radius),
        *_describe_views(surfels, spacing, radius),
    )
