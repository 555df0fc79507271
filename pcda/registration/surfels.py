"""Samples oriented surfels from the outer surface of a mesh or of a dense cloud."""

import numpy as np
from scipy.spatial import KDTree

from pcda.errors import require
from pcda.registration.jit import Array, compile_kernel
from pcda.registration.poses import build_orbit_pose, build_view_rotations, sample_directions
from pcda.registration.rendering import render_surfels

SAMPLE_COUNT = 24576
SURFEL_COUNT = 4096
MIN_CLOUD_POINT_COUNT = 100
PLANE_NEIGHBOR_COUNT = 12
VISIBILITY_VIEW_COUNT = 64


def fit_planes(neighborhoods: Array) -> tuple[Array, Array]:
    """Return the normals `[N, 3]` and RMS residuals `[N]` of planes through `[N, K, 3]` points."""
    offsets = neighborhoods - neighborhoods.mean(1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets)
    degrees_of_freedom = neighborhoods.shape[1] - 3
    return eigenvectors[..., 0], np.sqrt(eigenvalues[:, 0].clip(0) / degrees_of_freedom)


def estimate_spacing(neighbor_distances: Array, neighbor_count: int) -> float:
    """Return the square root of the area per point, from distances to the k-th neighbor."""
    return float(np.median(neighbor_distances) * np.sqrt(np.pi / neighbor_count))


def _sample_mesh(vertices: Array, faces: Array) -> tuple[Array, Array, float]:
    require(
        faces.ndim == 2 and faces.shape[1] == 3 and faces.dtype.kind in "iu",
        f"faces must be integers of shape (F, 3), not {faces.dtype} of shape {faces.shape}.",
    )
    require(
        faces.min() >= 0 and faces.max() < len(vertices),
        f"faces must index the {len(vertices)} vertices, not {faces.min()} to {faces.max()}.",
    )
    first, second, third = vertices[faces.T]
    normals = np.cross(second - first, third - first)
    areas = np.nan_to_num(np.linalg.norm(normals, axis=1) / 2, posinf=0)
    require(areas.sum() > 0, "The mesh has a surface area of 0.")
    quantiles = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    indices = areas.cumsum().searchsorted(quantiles * areas.sum())
    weights = np.random.default_rng(0).dirichlet(np.ones(3), SAMPLE_COUNT)
    points = np.einsum("nk,nkd->nd", weights, vertices[faces[indices]])
    spacing = float(np.sqrt(areas.sum() / SAMPLE_COUNT))
    return points, normals[indices] / (2 * areas[indices, None]), spacing


def _sample_cloud(points: Array) -> tuple[Array, Array, float]:
    points = np.unique(points[np.isfinite(points).all(1)], axis=0)
    require(
        len(points) >= MIN_CLOUD_POINT_COUNT,
        f"A model without faces needs {MIN_CLOUD_POINT_COUNT} distinct points, not {len(points)}.",
    )
    points = np.random.default_rng(0).permutation(points)[:SAMPLE_COUNT]
    distances, neighbors = KDTree(points).query(points, PLANE_NEIGHBOR_COUNT + 1)
    normals, _ = fit_planes(points[neighbors])
    return points, normals, estimate_spacing(distances[:, -1], PLANE_NEIGHBOR_COUNT)


def _find_visible_sides(surfels: Array, spacing: float) -> Array:
    """Return whether each surfel's front and back are seen from outside, shape `[2, N]`."""
    radius = np.linalg.norm(surfels[:, :3], axis=1).max()
    view_counts = np.zeros((2, len(surfels)))
    for rotation in build_view_rotations(sample_directions(VISIBILITY_VIEW_COUNT)):
        camera_to_model = build_orbit_pose(rotation, radius)
        cosines = render_surfels(surfels, camera_to_model, spacing, 0.4 * spacing)
        view_counts += [cosines > 0.1, cosines < -0.1]
    # The relative threshold removes the views that leak through gaps between the splats.
    return view_counts >= np.maximum(2, 0.3 * view_counts.max(0))


def _select_visible_sides(surfels: Array, spacing: float) -> Array:
    """Orient each surfel to the side that is seen from outside. A sheet keeps both sides."""
    is_front, is_back = _find_visible_sides(surfels, spacing)
    flipped = surfels * np.array([1, 1, 1, -1, -1, -1], np.float32)
    return np.concatenate([surfels[is_front], flipped[is_back]])


@compile_kernel
def _sample_farthest_points(features: Array, count: int) -> Array:
    """Return the indices of `count` columns of `features`, shape `[6, N]`."""
    indices = np.zeros(count, np.int64)
    distances = np.full(features.shape[1], np.inf, np.float32)
    # Non-negative floats sort as their bit patterns do, and an integer maximum is vectorized.
    distance_bits = distances.view(np.int32)
    for step in range(1, count):
        last = features[:, indices[step - 1]]
        a, b, c, d, e, f = last[0], last[1], last[2], last[3], last[4], last[5]
        for i in range(len(distances)):
            distance = (features[0, i] - a) ** 2 + (features[1, i] - b) ** 2
            distance += (features[2, i] - c) ** 2 + (features[3, i] - d) ** 2
            distance += (features[4, i] - e) ** 2 + (features[5, i] - f) ** 2
            distances[i] = distance if distance < distances[i] else distances[i]
        max_bits = distance_bits[0]
        for i in range(len(distances)):
            max_bits = max(max_bits, distance_bits[i])
        index = 0
        while distance_bits[index] != max_bits:
            index += 1
        indices[step] = index
    return indices


def sample_outer_points(vertices: Array, faces: Array) -> Array:
    """Return a uniform sample `[S, 3]` of the surface that can be seen from outside a mesh."""
    points, normals, spacing = _sample_mesh(np.asarray(vertices, np.float64), faces)
    center = (points.min(0) + points.max(0)) / 2
    scale = np.abs(points - center).max()
    surfels = np.hstack([(points - center) / scale, normals]).astype(np.float32)
    return points[_find_visible_sides(surfels, spacing / scale).any(0)]


def sample_outer_surfels(vertices: Array, faces: Array | None) -> tuple[Array, Array, float]:
    """Sample the surface that can be seen from outside a model.

    Args:
        vertices: The mesh's vertices, or the cloud's points, shape `[N, 3]`.
        faces: The triangles, shape `[F, 3]`, or `None` for a cloud.

    Returns:
        Centered positions with outward normals, in farthest point order, shape `[S, 6]`; the
        center that was subtracted, shape `[3]`; and the distance between adjacent surfels.
    """
    require(
        vertices.ndim == 2 and vertices.shape[1] == 3,
        f"vertices must have shape (N, 3), not {vertices.shape}.",
    )
    if faces is None or not len(faces):
        points, normals, spacing = _sample_cloud(vertices)
    else:
        points, normals, spacing = _sample_mesh(vertices, np.asarray(faces))
    center = (points.min(0) + points.max(0)) / 2
    surfels = np.hstack([points - center, normals]).astype(np.float32)
    surfels = _select_visible_sides(surfels, spacing)
    require(len(surfels) >= MIN_CLOUD_POINT_COUNT // 2, "The model's points form no surface.")
    count = min(SURFEL_COUNT, len(surfels))
    spacing *= (len(surfels) / count) ** 0.5
    # The normals separate the two sides of a thin wall, so that both are sampled.
    features = np.vstack([surfels[:, :3].T / spacing, surfels[:, 3:].T / 2])
    indices = _sample_farthest_points(np.ascontiguousarray(features, np.float32), count)
    return surfels[indices], center, spacing
