"""Generated scenes with known instances, in meters. The support is -1, and objects count from 1."""

import numpy as np
from scipy.spatial.transform import Rotation

from pcda.io.cameras import Camera

# Each box is its lower corner and its upper corner.
TABLE = [((-0.45, -0.35, -0.02), (0.45, 0.35, 0))]
STACKED_BOXES = [
    ((-0.22, -0.08, 0), (-0.02, 0.1, 0.06)),
    ((-0.17, -0.03, 0.06), (-0.08, 0.05, 0.17)),  # on top of the first
    ((0.06, 0.0, 0), (0.24, 0.08, 0.2)),
    ((0.1, -0.09, 0), (0.19, 0.0, 0.08)),  # in front of the third, and touching it
]
BIN_WALLS = [
    ((-0.31, -0.21, 0), (-0.3, 0.21, 0.22)),
    ((0.3, -0.21, 0), (0.31, 0.21, 0.22)),
    ((-0.31, -0.21, 0), (0.31, -0.2, 0.22)),
    ((-0.31, 0.2, 0), (0.31, 0.21, 0.22)),
]
ROOM = [((-4, -4, -0.76), (4, 4, -0.75)), ((-4, 1.6, -0.75), (4, 1.7, 2))]


def render_boxes(objects, supports=TABLE, pitch=45, width=240, noise=0.0005, distance=0.85):
    """Ray-cast boxes, and return the depth `[H, W]`, the instances `[H, W]` and the camera."""
    height = width * 3 // 4
    camera = Camera(0.9 * width, 0.9 * width, (width - 1) / 2, (height - 1) / 2, width, height)
    rotation = Rotation.from_euler("xz", [-90 - pitch, 12], degrees=True).as_matrix()
    rows, columns = np.indices((height, width))
    x, y = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
    rays = np.stack([x, y, np.ones_like(x)], -1) @ rotation.T
    origin = -distance * rotation[:, 2]
    depth, instances = np.full((height, width), np.inf), np.zeros((height, width), int)
    for number, box in [*((-1, box) for box in supports), *enumerate(objects, 1)]:
        crossings = (np.array(box)[:, None, None] - origin) / rays
        near, far = crossings.min(0).max(-1), crossings.max(0).min(-1)
        is_hit = (near > 0) & (near < far) & (near < depth)
        depth[is_hit], instances[is_hit] = near[is_hit], number
    depth += np.random.default_rng(0).normal(0, noise, depth.shape)
    return np.where(np.isfinite(depth), depth, 0), instances, camera


def sample_box(rng, lower, upper, density):
    """Sample the four sides and the top of a box, with `density` points per square meter."""
    lower, upper = np.array(lower, float), np.array(upper, float)
    faces = []
    for axis, corner in (0, lower), (0, upper), (1, lower), (1, upper), (2, upper):
        area = np.delete(upper - lower, axis).prod()
        face = rng.uniform(lower, upper, (int(area * density), 3))
        face[:, axis] = corner[axis]
        faces.append(face)
    return np.concatenate(faces)


def _sample_stem(rng, radius, height, density):
    count = int(2 * np.pi * radius * height * density) * 2
    angles, heights = rng.uniform(0, [[2 * np.pi], [height]], (2, count))
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), heights])


def _sample_tree(rng, density):
    directions = rng.normal(size=(int(60 * density), 3))
    radii = 2 * rng.random(len(directions)) ** (1 / 3) / np.linalg.norm(directions, axis=1)
    crown = directions * radii[:, None] + [0, 0, 4.3]
    return np.concatenate([_sample_stem(rng, 0.15, 2.6, density), crown])


def generate_street(blocks=(1, 1), density=40, slope=0.08, seed=0):
    """Generate blocks of 24 x 24 m on rolling terrain, with five objects each.

    They are a building, two cars, a tree, and a pole that touches the tree's crown. Returns the
    points `[N, 3]` and their instances `[N]`.
    """
    rng = np.random.default_rng(seed)

    def compute_elevation(x, y):
        return slope * x + 0.4 * np.sin(y / 7)

    ground = rng.uniform(
        0, [24 * blocks[0], 24 * blocks[1], 0], (np.prod(blocks) * 576 * density, 3)
    )
    ground = ground[(abs(ground[:, 0] % 24 - 12) > 7) | (abs(ground[:, 1] % 24 - 19) > 3)]
    ground[:, 2] = compute_elevation(*ground.T[:2])
    clouds = [ground]
    for corner in 24 * np.indices(blocks).reshape(2, -1).T:
        for position, points in [
            ((12, 19), sample_box(rng, (-7, -3, -1), (7, 3, 7), density)),
            ((6, 4), sample_box(rng, (-2.1, -0.9, 0.25), (2.1, 0.9, 1.4), density)),
            ((17, 4), sample_box(rng, (-2.1, -0.9, 0.25), (2.1, 0.9, 1.4), density)),
            ((10, 10), _sample_tree(rng, density)),
            ((12.1, 10), _sample_stem(rng, 0.08, 6, density)),
        ]:
            x, y = corner + position
            points = points + np.array([x, y, compute_elevation(x, y)])
            clouds.append(points[points[:, 2] > compute_elevation(*points.T[:2])])
    instances = np.repeat([-1, *range(1, len(clouds))], [len(cloud) for cloud in clouds])
    return np.concatenate(clouds) + rng.normal(0, 0.01, (len(instances), 3)), instances


def compute_best_ious(predicted, expected):
    """Return, for each expected object, its largest IoU with a predicted object."""
    predicted, expected = np.ravel(predicted).clip(0), np.ravel(expected).clip(0)
    overlap = np.zeros((predicted.max() + 2, expected.max() + 1))
    np.add.at(overlap, (predicted, expected), 1)
    ious = overlap / (overlap.sum(0) + overlap.sum(1, keepdims=True) - overlap).clip(1)
    return ious[1:, 1:].max(0)
