"""Robust point-to-plane ICP of many pose hypotheses, on a model's nearest-surfel grid."""

from typing import Any

import numpy as np
from numpy import float32

from pcda.registration.jit import Array, compile_kernel
from pcda.registration.model import SurfaceModel

DISK_RADIUS = 0.8  # A surfel is a disk with this radius, in units of the surfel spacing.
DAMPING = 0.003
BACK_FACE_COSINE = 0.25  # between a normal and the optical axis

# The kernels make several short passes over `[3, N]` single-precision arrays. Without branches,
# the passes are vectorized, and their cache misses overlap.


@compile_kernel
def _transform_points(points: Array, pose: Array, transformed: Array) -> None:
    for axis in range(3):
        a, b = float32(pose[axis, 0]), float32(pose[axis, 1])
        c, offset = float32(pose[axis, 2]), float32(pose[axis, 3])
        for i in range(points.shape[1]):
            transformed[axis, i] = a * points[0, i] + b * points[1, i] + c * points[2, i] + offset


@compile_kernel
def _look_up_surfels(points: Array, grid: Array, cell_size: float, indices: Array) -> None:
    """Fill `indices` with the surfel of each point's grid cell."""
    for i in range(len(indices)):
        indices[i] = 0
    for axis in range(3):
        size, zoom = grid.shape[axis], float32(1 / cell_size)
        center, limit = float32(size / 2), float32(size - 1)
        for i in range(len(indices)):
            cell = np.int32(min(max(points[axis, i] * zoom + center, float32(0)), limit))
            indices[i] = indices[i] * size + cell
    cells = grid.reshape(-1)
    for i in range(len(indices)):
        indices[i] = cells[indices[i]]


@compile_kernel
def _replace_back_faces(pose: Array, surfels: Array, neighbors: Array, indices: Array) -> None:
    """Replace each surfel that faces away from the camera with the nearest opposite one."""
    x, y, z = float32(pose[0, 2]), float32(pose[1, 2]), float32(pose[2, 2])
    for i in range(len(indices)):
        j = indices[i]
        is_back_face = x * surfels[j, 3] + y * surfels[j, 4] + z * surfels[j, 5] > BACK_FACE_COSINE
        indices[i] = j + is_back_face * (np.int64(neighbors[j, 0]) - j)


@compile_kernel
def _search_neighbors(points: Array, surfels: Array, neighbors: Array, indices: Array) -> None:
    """Replace each surfel with the neighbor that fits its point best, unless that is opposite."""
    for i in range(len(indices)):
        seed, min_key = indices[i], 2**62
        for column in range(neighbors.shape[1]):
            j = np.uint32(neighbors[seed, column]) if column else seed
            height, distance_squared, cosine = float32(0), float32(0), float32(0)
            for axis in range(3):
                offset = points[axis, i] - surfels[j, axis]
                height += offset * surfels[j, 3 + axis]
                distance_squared += offset * offset
                cosine += surfels[seed, 3 + axis] * surfels[j, 3 + axis]
            cost = float32(height * height + float32(0.1) * distance_squared)
            # Non-negative floats sort as their bit patterns do, so min() also finds the index.
            key = (np.int64(cost.view(np.int32)) << 16) + j + ((cosine < -0.5) << 60)
            min_key = min(min_key, key)
        indices[i] = min_key & 0xFFFF


@compile_kernel
def _measure_distances(
    points: Array, surfels: Array, indices: Array, disk_radius: float, matches: Array
) -> None:
    """Fill `matches` `[7, N]` with each point's signed distance (row 6) and its gradient (3:6)."""
    for i in range(len(indices)):
        for column in range(6):
            matches[column, i] = surfels[indices[i], column]
    zero, one, tiny, radius = float32(0), float32(1), float32(1e-30), float32(disk_radius)
    for i in range(len(indices)):
        dx, dy = points[0, i] - matches[0, i], points[1, i] - matches[1, i]
        dz = points[2, i] - matches[2, i]
        nx, ny, nz = matches[3, i], matches[4, i], matches[5, i]
        height = dx * nx + dy * ny + dz * nz
        dx, dy, dz = dx - height * nx, dy - height * ny, dz - height * nz
        # The fraction of the tangential offset that is beyond the disk's rim
        excess = max(one - radius / np.sqrt(dx * dx + dy * dy + dz * dz + tiny), zero)
        dx, dy, dz = excess * dx + height * nx, excess * dy + height * ny, excess * dz + height * nz
        distance = np.sqrt(dx * dx + dy * dy + dz * dz + tiny)
        distance = -distance if height < 0 else distance
        matches[3, i], matches[4, i], matches[5, i] = dx / distance, dy / distance, dz / distance
        matches[6, i] = distance


@compile_kernel
def _solve_step(points: Array, rows: Array, scale: float, radius: float, system: Array) -> None:
    """Leave a damped Gauss-Newton step for the Geman-McClure loss in `system[:, 6]`.

    `rows` holds the result of `_measure_distances`, and is overwritten with the linear system.
    """
    one, inverse_scale, inverse_radius = float32(1), float32(1 / scale), float32(1 / radius)
    for i in range(rows.shape[1]):
        ratio = rows[6, i] * inverse_scale
        root_weight = one / (one + ratio * ratio)
        rows[3, i] *= root_weight
        rows[4, i] *= root_weight
        rows[5, i] *= root_weight
        rows[6, i] *= -root_weight * inverse_radius
    for axis in range(3):
        u, v = (axis + 1) % 3, (axis + 2) % 3
        for i in range(rows.shape[1]):
            moment = points[u, i] * rows[3 + v, i] - points[v, i] * rows[3 + u, i]
            rows[axis, i] = moment * inverse_radius
    for row in range(6):
        for column in range(row, 7):
            total = float32(0)
            for i in range(rows.shape[1]):
                total += rows[row, i] * rows[column, i]
            system[row, column] = total
    damping = DAMPING * (system[3, 3] + system[4, 4] + system[5, 5]) + 1e-12
    for row in range(6):
        system[row, row] += damping
    for pivot in range(6):  # Gaussian elimination on the upper triangle of a symmetric matrix
        for row in range(pivot + 1, 6):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, 7):
                system[row, column] -= factor * system[pivot, column]
    for row in range(5, -1, -1):
        for column in range(row + 1, 6):
            system[row, 6] -= system[row, column] * system[column, 6]
        system[row, 6] /= system[row, row]


@compile_kernel
def _apply_step(pose: Array, system: Array, radius: float) -> None:
    """Compose `pose` with the step in `system[:, 6]`, whose rotation is a Cayley transform."""
    a, b, c = system[0, 6] / 2, system[1, 6] / 2, system[2, 6] / 2
    factor = 2 / (1 + a * a + b * b + c * c)
    for column in range(4):
        x, y, z = pose[0, column], pose[1, column], pose[2, column]
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        pose[0, column] += factor * (u + b * w - c * v)
        pose[1, column] += factor * (v + c * u - a * w)
        pose[2, column] += factor * (w + a * v - b * u)
    for axis in range(3):
        pose[axis, 3] += system[3 + axis, 6] * radius


@compile_kernel
def _iterate_poses(
    points: Array,
    poses: Array,
    scales: Array,
    model: Any,
    search_neighbors: bool,
    cull_back_faces: bool,
) -> Array:
    surfels, neighbors, grid, cell_size, disk_radius, radius = model
    count = points.shape[1]
    residuals = np.zeros((len(poses), count), np.float32)
    transformed, matches = np.zeros((3, count), np.float32), np.zeros((7, count), np.float32)
    indices, system = np.zeros(count, np.uint32), np.zeros((6, 7))
    for index in range(len(poses)):
        pose = poses[index]
        for iteration in range(len(scales) + 1):
            _transform_points(points, pose, transformed)
            _look_up_surfels(transformed, grid, cell_size, indices)
            if cull_back_faces:
                _replace_back_faces(pose, surfels, neighbors, indices)
            if search_neighbors:
                _search_neighbors(transformed, surfels, neighbors, indices)
            _measure_distances(transformed, surfels, indices, disk_radius, matches)
            if iteration < len(scales):
                _solve_step(transformed, matches, scales[iteration], radius, system)
                _apply_step(pose, system, radius)
        for i in range(count):
            residuals[index, i] = matches[6, i]
    return residuals


@compile_kernel
def _iterate_subsets(
    points: Array, subsets: Array, poses: Array, scales: Array, model: Any, search_neighbors: bool
) -> None:
    cull_back_faces = np.bool_(True)  # A literal would compile `_iterate_poses` a second time.
    for index in range(len(poses)):
        count = 0
        for row in subsets[index]:
            count += row >= 0
        subset, count = np.zeros((3, count), np.float32), 0
        for row in subsets[index]:
            if row >= 0:
                for axis in range(3):
                    subset[axis, count] = points[row, axis]
                count += 1
        pose = poses[index : index + 1]
        _iterate_poses(subset, pose, scales, model, search_neighbors, cull_back_faces)


def _pack_model(model: SurfaceModel) -> tuple[Array, Array, Array, float, float, float]:
    """Return the kernels' argument `model`."""
    disk_radius = DISK_RADIUS * model.spacing
    return model.surfels, model.neighbors, model.grid, model.cell_size, disk_radius, model.radius


def run_icp(
    model: SurfaceModel,
    points: Array,
    camera_to_model: Array,
    scales: Array,
    search_neighbors: bool = True,
    cull_back_faces: bool = True,
) -> tuple[Array, Array]:
    """Refine pose hypotheses.

    Args:
        model: The model.
        points: Scan points in the frame of a camera that looks along +z, shape `[N, 3]`.
        camera_to_model: Initial transforms of `points` into the centered model, shape `[H, 4, 4]`.
        scales: The scale of the robust loss in each iteration. If it is empty, the poses are
            only evaluated.
        search_neighbors: Whether to test the neighbors of the grid's surfel too, which is slower,
            and more accurate at edges.
        cull_back_faces: Whether to match only the surfels that face the camera.

    Returns:
        The refined transforms, shape `[H, 4, 4]`, and each point's distance from the surface,
        shape `[H, N]`, which is negative inside the model.
    """
    poses = np.array(camera_to_model, np.float64, order="C")
    residuals = _iterate_poses(
        np.ascontiguousarray(points.T, np.float32),
        poses,
        np.asarray(scales, np.float64),
        _pack_model(model),
        search_neighbors,
        cull_back_faces,
    )
    return poses, residuals


def run_icp_on_subsets(
    model: SurfaceModel,
    points: Array,
    subsets: Array,
    camera_to_model: Array,
    scales: Array,
    search_neighbors: bool,
) -> Array:
    """Refine each pose hypothesis on its own points.

    Args:
        model: The model.
        points: As for `run_icp`.
        subsets: Each pose's indices into `points`, shape `[H, S]`. Negative ones are ignored.
        camera_to_model: As for `run_icp`.
        scales: As for `run_icp`.
        search_neighbors: As for `run_icp`.

    Returns:
        The refined transforms, shape `[H, 4, 4]`.
    """
    poses = np.array(camera_to_model, np.float64, order="C")
    _iterate_subsets(points, subsets, poses, scales, _pack_model(model), search_neighbors)
    return poses
