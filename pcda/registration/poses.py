"""Rigid transforms and view directions."""

import numpy as np

from pcda.errors import require
from pcda.registration.jit import Array

ORBIT_DISTANCE = 10  # in units of the model's radius


def build_poses(rotations: Array, translations: Array) -> Array:
    """Return `[..., 4, 4]` matrices from rotations `[..., 3, 3]` and translations `[..., 3]`."""
    poses = np.zeros((*rotations.shape[:-2], 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = rotations, translations, 1
    return poses


def invert_poses(poses: Array) -> Array:
    """Return the inverses of rigid transforms, shape `[..., 4, 4]`."""
    rotations = poses[..., :3, :3].swapaxes(-1, -2)
    return build_poses(rotations, -(rotations @ poses[..., :3, 3:])[..., 0])


def transform_points(pose: Array, points: Array) -> Array:
    """Apply a `[4, 4]` pose to points of shape `[..., 3]`."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def validate_pose(pose: Array) -> Array:
    """Return `pose` in double precision, and raise `PcdaError` unless it is a rigid transform."""
    pose = np.asarray(pose, np.float64)
    require(pose.shape == (4, 4), f"pose must have shape (4, 4), not {pose.shape}.")
    rotation = pose[:3, :3]
    require(
        np.isfinite(pose).all()
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3)
        and np.linalg.det(rotation) > 0
        and np.allclose(pose[3], [0, 0, 0, 1]),
        f"pose must be a rotation and a translation, not {pose.tolist()}.",
    )
    return pose


def sample_directions(count: int) -> Array:
    """Return `[count, 3]` unit vectors on a Fibonacci sphere, in order of decreasing z."""
    indices = np.arange(count) + 0.5
    heights, azimuths = 1 - 2 * indices / count, np.pi * (1 + 5**0.5) * indices
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])


def build_view_rotations(directions: Array) -> Array:
    """Return `[..., 3, 3]` rotations that map unit `directions`, shape `[..., 3]`, to +z."""
    x_axes = np.cross(np.eye(3)[np.abs(directions).argmin(-1)], directions)
    x_axes /= np.linalg.norm(x_axes, axis=-1, keepdims=True)
    return np.stack([x_axes, np.cross(directions, x_axes), directions], axis=-2)


def build_orbit_pose(rotation: Array, radius: float) -> Array:
    """Return the pose `[4, 4]` of a camera that looks at a centered model of the given `radius`.

    `rotation`, shape `[3, 3]`, maps the model's axes to the camera's.
    """
    return build_poses(rotation.T, -ORBIT_DISTANCE * radius * rotation[2])
