"""Meshes, and depth crops of them from a ray caster that shares no code with pcda."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation


def create_box(extents, center=(0, 0, 0)):
    return trimesh.creation.box(extents).apply_translation(center)


def create_bracket():
    """Return three overlapping boxes in millimeters, with no symmetry and an off-center origin."""
    boxes = [
        ((60, 30, 8), (130, 15, 4)),
        ((8, 30, 40), (104, 15, 20)),
        ((14, 10, 22), (150, 5, 11)),
    ]
    return trimesh.util.concatenate([create_box(*box) for box in boxes])


def create_bolt(diameter):
    shank = trimesh.creation.cylinder(diameter / 2, 5 * diameter, sections=24)
    head = trimesh.creation.cylinder(0.9 * diameter, 0.7 * diameter, sections=6)
    return trimesh.util.concatenate([shank, head.apply_translation([0, 0, 2.5 * diameter])])


def create_pose(seed, translation):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(random_state=seed).as_matrix(), translation
    return pose


def render_crop(mesh, seed, noise=0.0003, resolution=48):
    """Return the points that a camera at the origin sees of `mesh`, and its pose, in meters."""
    center = np.array([0.05, -0.03, 0.6])
    pose = create_pose(seed, center)
    pose[:3, 3] -= pose[:3, :3] @ mesh.bounds.mean(0) / 1000
    offsets = np.linspace(-1, 1, resolution) * mesh.scale / 2000
    rays = center + np.stack(np.meshgrid(offsets, offsets, [0]), -1).reshape(-1, 3)
    triangles = mesh.triangles / 1000 @ pose[:3, :3].T + pose[:3, 3]
    weights = np.linalg.inv(triangles.swapaxes(1, 2)) @ rays.T  # [F, 3, rays]
    inverse_depths = np.where((weights >= 0).all(1), weights.sum(1), 0).max(0)
    is_hit = inverse_depths > 0
    errors = np.random.default_rng(seed).normal(0, noise / center[2], is_hit.sum())
    return rays[is_hit] * (1 / inverse_depths[is_hit] + errors)[:, None], pose


def compute_pose_error(mesh, pose, expected_pose):
    """Return the largest displacement of a vertex, in meters."""
    difference = pose - expected_pose
    displacements = mesh.vertices / 1000 @ difference[:3, :3].T + difference[:3, 3]
    return np.linalg.norm(displacements, axis=1).max()
