"""Finds the rotational symmetries of a model, by registering it to itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pcda.errors import require
from pcda.registration.icp import run_icp
from pcda.registration.jit import Array
from pcda.registration.model import VIEW_ROTATIONS, SurfaceModel, compute_visibility
from pcda.registration.poses import (
    build_orbit_pose,
    build_poses,
    build_view_rotations,
    sample_directions,
    transform_points,
)

OUTLIER_FRACTION = 0.01
MIN_VIEW_FRACTION = 0.15
MIN_ANGLE = np.radians(10)  # Rotations that differ by less are one symmetry.
AXIS_TEST_ANGLES = np.radians([17, 41, 73, 103, 137, 163])
SymmetryTest = Callable[[Array], bool]


class Symmetries(NamedTuple):
    """The rigid transforms that map a model's outer surface to itself, as BOP defines them.

    If `pose` fits a scan, so does `pose @ transform`. Lengths are in the scan's unit.

    Attributes:
        transforms: The discrete symmetries, identity first, shape `[K, 4, 4]`. Of those that
            differ by a rotation about a continuous axis, only one is listed.
        axes: Unit axes of continuous symmetry, shape `[A, 3]`. A is 1 for a solid of revolution,
            3 for a sphere, and otherwise 0.
        center: A point on all axes, shape `[3]`.
    """

    transforms: Array
    axes: Array
    center: Array


def _build_rotations_about(center: Array, rotations: Array) -> Array:
    return build_poses(rotations, center - rotations @ center)


def _select_exposed_points(model: SurfaceModel) -> Array:
    """Return the surfels that many views show, because deep cavities are sampled unevenly."""
    poses = [build_orbit_pose(rotation, model.radius) for rotation in VIEW_ROTATIONS]
    cosines = [compute_visibility(model.surfels, model.spacing, pose, 4096) for pose in poses]
    return model.surfels[np.greater(cosines, 0).mean(0) >= MIN_VIEW_FRACTION, :3][:1024]


def _build_symmetry_test(model: SurfaceModel, points: Array, distance: float) -> SymmetryTest:
    """Return a test of whether a pose keeps `points` within `distance` of the surface."""
    # The model's grid is too coarse for thin walls, so this test searches for exact neighbors.
    tree = KDTree(model.surfels[:, :3])

    def is_symmetry(pose: Array) -> bool:
        moved = transform_points(pose, points)
        distances, indices = tree.query(moved, 4)
        offsets, normals = moved[:, None] - model.surfels[indices, :3], model.surfels[indices, 3:]
        errors = np.maximum(np.abs((offsets * normals).sum(2)), distances - model.spacing).min(1)
        return bool((errors > distance).mean() <= OUTLIER_FRACTION)

    return is_symmetry


def _find_continuous_axes(model: SurfaceModel, is_symmetry: SymmetryTest) -> tuple[Array, Array]:
    """Test the axes whose rotations move the surface least along its normals."""
    positions, normals = np.hsplit(model.surfels.astype(np.float64), 2)
    moments, centroid = np.cross(positions, normals), positions.mean(0)
    translations = -np.linalg.lstsq(normals, moments, rcond=1e-3)[0]
    motions = moments + normals @ translations
    axes, centers = [], []
    for axis in np.linalg.eigh(motions.T @ motions)[1].T:
        center = np.cross(axis, translations @ axis) + axis * (axis @ centroid)
        rotations = Rotation.from_rotvec(np.outer(AXIS_TEST_ANGLES, axis)).as_matrix()
        if all(map(is_symmetry, _build_rotations_about(center, rotations))):
            axes.append(axis)
            centers.append(center)
    return np.reshape(axes, (-1, 3)), np.mean(centers or [centroid], axis=0)


def find_symmetries(model: SurfaceModel, tolerance: float = 0.015) -> Symmetries:
    """Find the rotations that leave a model's outer surface unchanged.

    Args:
        model: The model.
        tolerance: The distance by which the surface may move, as a fraction of `model.radius`.
            Scanned meshes need a larger value. A feature that has less than 1% of the surface
            area is ignored.
    """
    require(0 < tolerance < 1, f"tolerance must be between 0 and 1, not {tolerance}.")
    distance = tolerance * model.radius
    points = _select_exposed_points(model)
    is_symmetry = _build_symmetry_test(model, points, distance)
    axes, center = _find_continuous_axes(model, is_symmetry)
    transforms = [np.eye(4)]
    if len(axes) < 2:
        rolls = Rotation.from_rotvec(np.outer(np.arange(12) * np.pi / 6, [0, 0, 1])).as_matrix()
        rotations = (rolls[:, None] @ build_view_rotations(sample_directions(60))).reshape(-1, 3, 3)
        poses = _build_rotations_about(center, rotations)
        scales = np.geomspace(0.5 * model.radius, distance, 12)
        poses, residuals = run_icp(
            model, points[:96], poses, scales, search_neighbors=False, cull_back_faces=False
        )
        poses = poses[np.abs(residuals).mean(1) < 2 * distance]
        poses, residuals = run_icp(model, points[:256], poses, scales[-5:], cull_back_faces=False)
        errors = np.quantile(np.abs(residuals), 0.95, axis=1)
        for pose in poses[np.argsort(errors)[: np.count_nonzero(errors < distance)]]:
            differences = np.array(transforms)[:, :3, :3].swapaxes(1, 2) @ pose[:3, :3]
            if len(axes):
                is_duplicate = differences @ axes[0] @ axes[0] > 0
            else:
                is_duplicate = np.trace(differences, axis1=1, axis2=2) > 1 + 2 * np.cos(MIN_ANGLE)
            if not is_duplicate.any() and is_symmetry(pose):
                transforms.append(pose)
    to_model, to_centered = (build_poses(np.eye(3), sign * model.center) for sign in (1, -1))
    return Symmetries(to_model @ np.array(transforms) @ to_centered, axes, center + model.center)
