"""Depth frames of meshes on a table, from a ray caster that shares no code with registration."""

import numpy as np
from registration_scenes import create_box
from scipy.spatial.transform import Rotation

from pcda.io.cameras import Camera
from pcda.io.scenes import Scene

CAMERA, SHAPE = Camera(300.0, 300.0, 80.0, 60.0), (120, 160)
TABLE_POSE = np.eye(4)
TABLE_POSE[:3, :3] = Rotation.from_euler("x", 145, degrees=True).as_matrix()
TABLE_POSE[2, 3] = 0.5


def build_resting_pose(mesh, x, y, angles):
    """Return the pose in which `mesh` rests on the table at `(x, y)`."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xz", angles, degrees=True).as_matrix()
    vertices = mesh.vertices / 1000 @ pose[:3, :3].T
    pose[:3, 3] = [x, y, 0] - np.r_[vertices.mean(0)[:2], vertices[:, 2].min()]
    return TABLE_POSE @ pose


def render_frame(objects, camera=CAMERA):
    """Return a noisy scene of a table with `(mesh, pose)` objects, and each pixel's object."""
    rays = camera.backproject_depth(np.ones(SHAPE)).reshape(-1, 3)
    layers = []
    for mesh, pose in [(create_box((900, 900, 2), (0, 0, -1)), TABLE_POSE), *objects]:
        triangles = mesh.triangles / 1000 @ pose[:3, :3].T + pose[:3, 3]
        weights = np.linalg.inv(triangles.swapaxes(1, 2)).astype("f4") @ rays.T.astype("f4")
        layers.append(np.where((weights >= 0).all(1), weights.sum(1), 0).max(0))
    depth = 1 / np.max(layers, 0) + np.random.default_rng(0).normal(0, 0.0004, len(rays))
    return Scene.from_depth(depth.reshape(SHAPE), camera), np.argmax(layers, 0)


def parse_pose(columns):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat([float(columns[f"q{axis}"]) for axis in "xyzw"]).as_matrix()
    pose[:3, 3] = [float(columns[f"t{axis}"]) for axis in "xyz"]
    return pose
