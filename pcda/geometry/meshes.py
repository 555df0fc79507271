"""Triangulation, areas, removal of invalid faces, and surface sampling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.errors import require

Array = NDArray[Any]
CHUNK_SIZE = 2**18  # maximum number of triangles whose vertices are gathered at once
STRIP_RESTART_INDICES = (-1, 2**32 - 1)  # as a signed and as an unsigned integer


def concatenate_ranges(starts: Array, sizes: Array) -> Array:
    """Concatenate the integer ranges `[starts[i], starts[i] + sizes[i])`.

    Args:
        starts: The first index of each range, shape `[R]`.
        sizes: The length of each range, shape `[R]`.

    Returns:
        The indices, shape `[sizes.sum()]`.
    """
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def validate_vertex_indices(indices: Array, vertex_count: int) -> Array:
    """Check that all `indices` are integers in `[0, vertex_count)`.

    Args:
        indices: Vertex indices of any shape and numeric dtype.
        vertex_count: The number of vertices in the mesh.

    Returns:
        `indices` as int64.
    """
    require(
        indices.min(initial=0) >= 0 and indices.max(initial=0) < vertex_count,
        f"A face has a vertex index that is out of range for {vertex_count:,} vertices.",
    )
    integers = indices.astype(np.int64, copy=False)
    require(np.array_equal(integers, indices), "A face has a vertex index that is not an integer.")
    return integers


def _compute_face_normals(points: Array, faces: Array) -> Array:
    """Return normals, shape `[F, 3]`, whose norms are twice the triangle areas."""
    first, second, third = points[faces.T]
    return np.cross(second - first, third - first)


def triangulate_polygons(points: Array, indices: Array, sizes: Array) -> tuple[Array, Array]:
    """Triangulate planar polygons, which may be concave.

    Args:
        points: Vertex coordinates, shape `[N, 3]`.
        indices: The concatenated vertex indices of all polygons, shape `[sizes.sum()]`.
        sizes: The vertex count of each polygon, shape `[P]`.

    Returns:
        The triangles, shape `[F, 3]`, and the polygon index of each triangle, shape `[F]`.
    """
    indices = validate_vertex_indices(indices, len(points))
    starts, triangle_counts = sizes.cumsum() - sizes, np.maximum(sizes - 2, 0)
    polygon_indices = np.repeat(np.arange(len(sizes)), triangle_counts)
    offsets = concatenate_ranges(starts + 2, triangle_counts)
    fans = indices[np.column_stack([starts[polygon_indices], offsets - 1, offsets])]
    if sizes.max(initial=0) <= 3:
        return fans, polygon_indices

    # A triangle fan is exact unless one of its triangles has the opposite winding order.
    points = points.astype(np.float64)
    normals = _compute_face_normals(points, fans)
    polygon_normals = np.column_stack(
        [np.bincount(polygon_indices, component, len(sizes)) for component in normals.T]
    )
    is_flipped = np.einsum("ij,ij->i", normals, polygon_normals[polygon_indices]) < 0
    concave_polygons = np.unique(polygon_indices[is_flipped])
    is_exact = ~np.isin(polygon_indices, concave_polygons)
    face_blocks, index_blocks = [fans[is_exact]], [polygon_indices[is_exact]]
    for polygon in concave_polygons:
        ring = indices[starts[polygon] : starts[polygon] + sizes[polygon]]
        face_blocks.append(ring[_clip_ears(points[ring], polygon_normals[polygon])])
        index_blocks.append(np.full(len(face_blocks[-1]), polygon))
    return np.concatenate(face_blocks), np.concatenate(index_blocks)


def _clip_ears(vertices: Array, normal: Array) -> Array:
    """Triangulate one polygon by ear clipping, after projecting it along its dominant axis."""
    import mapbox_earcut

    projected = np.delete(vertices - vertices[0], np.abs(normal).argmax(), axis=1)
    ring_ends = np.array([len(projected)], np.uint32)
    indices = mapbox_earcut.triangulate_float64(np.ascontiguousarray(projected), ring_ends)
    return indices.reshape(-1, 3)


def triangulate_strips(indices: Array, sizes: Array) -> Array:
    """Convert triangle strips to triangles with a consistent winding order.

    Args:
        indices: The concatenated vertex indices of all lists, shape `[sizes.sum()]`. A value in
            `STRIP_RESTART_INDICES` starts a new strip within a list.
        sizes: The length of each list, shape `[L]`.

    Returns:
        The triangles, shape `[F, 3]`, without the degenerate ones that join strips.
    """
    indices = np.insert(indices.astype(np.float64), sizes.cumsum(), -1)
    is_restart = np.isin(indices, STRIP_RESTART_INDICES)
    positions = np.arange(len(indices))
    strip_offsets = positions - np.maximum.accumulate(np.where(is_restart, positions, -1)) - 1
    ends = positions[strip_offsets >= 2]
    is_odd = strip_offsets[ends] % 2
    faces = indices[np.column_stack([ends - 2 + is_odd, ends - 1 - is_odd, ends])]
    return faces[(faces != np.roll(faces, 1, axis=1)).all(1)]


def compute_area(points: Array, faces: Array) -> float:
    """Compute the surface area of a mesh.

    Args:
        points: Vertex coordinates, shape `[N, 3]`.
        faces: Vertex indices, shape `[F, 3]`.

    Returns:
        The sum of the triangle areas.
    """
    return float(np.linalg.norm(_compute_face_normals(points, faces), axis=1).sum() / 2)


def compute_hole_area(points: Array, faces: Array) -> float:
    """Compute the area that the boundary loops of a mesh enclose.

    Args:
        points: Vertex coordinates, shape `[N, 3]`. Coincident vertices are merged.
        faces: Consistently oriented vertex indices, shape `[F, 3]`.

    Returns:
        The sum of the norms of the loops' vector areas, which is 0 for a watertight mesh.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    points, merged_indices = np.unique(points - points[0], axis=0, return_inverse=True)
    faces = merged_indices.ravel()[faces]
    edges = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    adjacency = coo_array((np.ones(faces.size), edges), (len(points), len(points)))
    boundary = (adjacency - adjacency.T) > 0  # an interior edge occurs in both directions
    loop_indices = connected_components(boundary, directed=False)[1]
    starts, ends = boundary.nonzero()
    vector_areas = np.zeros_like(points)
    np.add.at(vector_areas, loop_indices[starts], np.cross(points[starts], points[ends]) / 2)
    return float(np.linalg.norm(vector_areas, axis=1).sum())


def compute_valid_face_mask(points: Array, faces: Array) -> Array:
    """Find the faces that have no invalid depth pixel as a vertex.

    Depth cameras write a pixel without a return as NaN or as the origin. A vertex at the origin is
    invalid only if the mesh looks like a depth image that was captured from the origin.

    Args:
        points: Vertex coordinates, shape `[N, 3]`.
        faces: Vertex indices, shape `[F, 3]`.

    Returns:
        A boolean mask, shape `[F]`.
    """
    is_finite: Any = np.isfinite(points).all(1)
    is_origin: Any = ~points.any(1)
    is_finite_face, origin_counts = is_finite[faces].all(1), is_origin[faces].sum(1)
    is_nonzero_face = is_finite_face & (origin_counts == 0)
    if origin_counts.any() and _is_view_from_origin(points, faces[is_nonzero_face]):
        has_background = (origin_counts == 3).any()
        # A cone with its apex at the origin also passes the view test, but it is watertight.
        if has_background or not _is_watertight(
            points, faces[is_finite_face & (origin_counts < 2)]
        ):
            return is_nonzero_face
    return is_finite_face


def _is_view_from_origin(points: Array, faces: Array) -> bool:
    """Return whether `faces` are over 5 edge lengths from the origin and oriented consistently."""
    if not len(faces):
        return False
    faces = faces[:: len(faces) // CHUNK_SIZE + 1]
    first, second = points[faces[:, 0]], points[faces[:, 1]]
    edge_length = np.median(np.linalg.norm(second - first, axis=1))
    signs = np.sign(np.einsum("ij,ij->i", _compute_face_normals(points, faces), first))
    return bool(np.linalg.norm(first, axis=1).min() > 5 * edge_length and abs(signs.mean()) > 0.9)


def _is_watertight(points: Array, faces: Array) -> bool:
    import trimesh

    return bool(trimesh.Trimesh(points, faces).is_watertight)


def sample_surface(points: Array, faces: Array, sample_count: int) -> tuple[Array, Array]:
    """Sample a mesh uniformly by area, with a fixed seed.

    The result equals that of trimesh's sampler, which allocates several copies of every triangle.

    Args:
        points: Vertex coordinates, shape `[N, 3]`.
        faces: Vertex indices, shape `[F, 3]`.
        sample_count: The number of samples `S`.

    Returns:
        The samples, shape `[S, 3]`, and the face index of each sample, shape `[S]`.
    """
    chunks = np.array_split(faces, len(faces) // CHUNK_SIZE + 1)
    with np.errstate(all="ignore"):
        areas = [np.linalg.norm(_compute_face_normals(points, chunk), axis=1) for chunk in chunks]
    cumulative_areas = np.concatenate(areas).cumsum()
    total_area = cumulative_areas[-1]
    require(np.isfinite(total_area), "The mesh's coordinates are too large: its area overflows.")
    require(total_area > 0, f"The mesh's {len(faces):,} faces have a total area of zero.")
    rng = np.random.default_rng(0)
    face_indices = cumulative_areas.searchsorted(rng.random(sample_count) * total_area)
    weights = rng.random((sample_count, 2))
    is_outside = weights.sum(1) > 1
    weights[is_outside] = 1 - weights[is_outside]
    first, second, third = points[faces[face_indices].T]
    offsets = weights[:, :1] * (second - first) + weights[:, 1:] * (third - first)
    return first + offsets, face_indices
