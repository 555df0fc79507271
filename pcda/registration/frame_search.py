"""Refines and verifies the pose hypotheses of one model in a whole depth frame."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from pcda.registration.depth_frame import DepthFrame
from pcda.registration.icp import run_icp, run_icp_on_subsets
from pcda.registration.jit import Array, compile_kernel
from pcda.registration.model import GRAZING_COSINE, SurfaceModel, compute_visibility
from pcda.registration.point_pairs import PairTable, vote_for_poses
from pcda.registration.poses import invert_poses, transform_points
from pcda.registration.verification import compute_fitness, verify_poses
from pcda.registration.view_index import select_top_per_group

# Lengths in units of the model's radius
MAX_PLANE_LENGTH = 2.5  # A longer plane is background.
MAX_NOISE, MAX_PIXEL_SIZE = 0.06, 0.15  # Coarser measurements cannot identify the model.
CELL_SIZE = 0.8  # of the grid that spreads the hypotheses over the scene
GROWTH_DISTANCE, CONTOUR_OFFSET, CONTACT_DISTANCE = 0.5, 0.12, 0.25
MODEL_TOLERANCE, MAX_TOLERANCE = 0.04, 0.12

NOISE_FACTOR = 3.0
SMOOTH_COSINE = math.cos(math.radians(30))
MIN_CONTOUR_WEIGHT = 0.2
MAX_OVERLAP = 0.3  # the fraction of a pose's inliers that other objects may explain
MIN_INLIER_COUNT, MIN_CONTACT_COUNT = 30, 8
# The fitness falls to 0 between these fractions of the model that are behind a plane it touches.
PENETRATION_RANGE = (0.03, 0.28)
# In a pile, the best hypotheses may all be on occluded copies, so a failed batch is not the last.
COPIES_PER_RETRY, MAX_RETRY_COUNT = 3, 4
ICP_SCALES = np.array([0.7, 0.6, 0.5, 0.4, 0.35])  # in units of the gate


class _Stage(NamedTuple):
    """A refinement stage. Each gate is one round of ICP, and is in units of the model's radius."""

    pose_count: int
    max_per_cell: int
    surfel_count: int
    gates: tuple[float, ...]


STAGES = (_Stage(192, 6, 128, (0.3,)), _Stage(32, 4, 256, (0.2,)), _Stage(10, 3, 768, (0.15, 0.12)))


class Candidate(NamedTuple):
    """A verified pose.

    Attributes:
        camera_to_model: The transform into the centered model, shape `[4, 4]`.
        max_fitness: The fitness, from 0 to 1, if `continuation` belongs to other objects.
        tolerance: The inlier distance.
        inliers: Indices into the frame's points.
        continuation: The indices of the points that continue the inliers' surface smoothly beyond
            the model. There are many if the model covers only a part of a larger object.
    """

    camera_to_model: Array
    max_fitness: float
    tolerance: float
    inliers: Array
    continuation: Array

    def compute_fitness(self, is_explained: Array) -> float:
        """Return the fitness, given the mask `[N]` of the points that other objects explain.

        It is 0 for a duplicate of another object.
        """
        if np.count_nonzero(is_explained[self.inliers]) >= MAX_OVERLAP * len(self.inliers):
            return 0.0
        outlier_count = np.count_nonzero(~is_explained[self.continuation])
        inlier_ratio = len(self.inliers) / (len(self.inliers) + int(outlier_count))
        return self.max_fitness * inlier_ratio**2


@compile_kernel
def _project_surfels(
    surfels: Array,
    pose: Array,
    intrinsics: Array,
    shape: tuple[int, int],
    contour_offset: float,
    projected: Array,
    pixels: Array,
) -> None:
    """Transform `surfels` `[6, S]` into the camera's frame, by the inverse of `pose` `[12]`.

    `projected` `[5, S]` receives the depth, the normal and the cosine of incidence, and `pixels`
    the flat pixel index, or -1. A grazing surfel is moved outward by `contour_offset`.
    """
    xx, yx, zx, px, xy, yy, zy, py, xz, yz, zz, pz = pose
    fx, fy, cx, cy = intrinsics
    height, width, zero, half = float32(shape[0]), float32(shape[1]), float32(0), float32(0.5)
    for i in range(len(pixels)):
        a, b, c = surfels[0, i] - px, surfels[1, i] - py, surfels[2, i] - pz
        x, y, z = xx * a + xy * b + xz * c, yx * a + yy * b + yz * c, zx * a + zy * b + zz * c
        a, b, c = surfels[3, i], surfels[4, i], surfels[5, i]
        nx, ny, nz = xx * a + xy * b + xz * c, yx * a + yy * b + yz * c, zx * a + zy * b + zz * c
        cosine = -(x * nx + y * ny + z * nz) / np.sqrt(x * x + y * y + z * z)
        offset = zero if cosine > float32(GRAZING_COSINE) else float32(contour_offset)
        x, y, z = x + offset * nx, y + offset * ny, z + offset * nz
        column, row = fx * x / z + cx + half, fy * y / z + cy + half
        is_inside = (z > 0) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        pixels[i] = np.int32(row) * shape[1] + np.int32(column) if is_inside else -1
        projected[0, i], projected[4, i] = z, cosine
        projected[1, i], projected[2, i], projected[3, i] = nx, ny, nz


@compile_kernel
def _match_surfels(
    surfels: Array,
    poses: Array,
    indices: Array,
    intrinsics: Array,
    depths_and_normals: Array,
    is_foreground: Array,
    gate: float,
    contour_offset: float,
) -> tuple[Array, Array]:
    """Project the front-facing `surfels` `[6, S]` in each pose, without a z-buffer.

    Returns:
        The foreground point within `gate` of each surfel, or -1, shape `[H, S]`; and scores, shape
        `[H, 2]`. The first is the fraction of the image area that agrees in position and normal,
        minus the fraction in free space. The second is the fraction of the contour beside which
        the scene is farther away.
    """
    count, flat_indices = surfels.shape[1], indices.reshape(-1)
    matches, scores = np.zeros((len(poses), count), np.int32), np.zeros((len(poses), 2))
    projected, measured = np.zeros((5, count), float32), np.zeros((3, count), float32)
    zero, half, one, grazing = float32(0), float32(0.5), float32(1), float32(GRAZING_COSINE)
    for index in range(len(poses)):
        rows = matches[index]
        _project_surfels(
            surfels, poses[index], intrinsics, indices.shape, contour_offset, projected, rows
        )
        for i in range(count):
            rows[i] = flat_indices[rows[i]] | (rows[i] >> 31)  # -1 stays -1.
        for i in range(count):
            j = rows[i]
            alignment = zero
            for axis in range(1, 4):
                alignment += projected[axis, i] * depths_and_normals[j, axis]
            measured[0, i], measured[1, i] = depths_and_normals[j, 0], alignment
            measured[2, i] = is_foreground[j]
        score, area, edge_count, contour_count = zero, float32(1e-9), half, one
        for i in range(count):
            cosine, is_measured = projected[4, i], rows[i] >= 0
            step, weight = measured[0, i] - projected[0, i], max(cosine - grazing, zero)
            is_contour = float32(abs(cosine) <= grazing)
            contour_count += is_contour
            is_edge = float32(step > float32(contour_offset))
            edge_count += is_contour * (is_edge if is_measured else half)
            gap = step * cosine / float32(gate)
            is_match = is_measured & (weight > 0) & (abs(gap) < one) & (measured[2, i] > 0)
            agreement = (one - gap * gap) * max(measured[1, i] + measured[1, i] - one, zero)
            score += weight * (agreement if is_match else -float32(is_measured & (gap > one)))
            area += weight
            rows[i] = rows[i] if is_match else -1
        scores[index, 0], scores[index, 1] = score / area, edge_count / contour_count
    return matches, scores


@compile_kernel
def _grow_region(
    indices: Array, points: Array, normals: Array, states: Array, distance: float, tolerance: float
) -> None:
    """Set `states` from 0 to 2 where the surface continues smoothly from a pixel of state 1."""
    height, width = indices.shape
    for row in range(height):
        for column in range(width):
            if states[row, column] != 1:
                continue
            i = indices[row, column]
            for row_step, column_step in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                y, x = row + row_step, column + column_step
                while 0 <= y < height and 0 <= x < width and states[y, x] & 1 == 0:
                    j, offset, length, alignment = indices[y, x], 0.0, 0.0, 0.0
                    for axis in range(3):
                        difference = points[j, axis] - points[i, axis]
                        offset += difference * normals[i, axis]
                        length += difference * difference
                        alignment += normals[i, axis] * normals[j, axis]
                    if length > distance**2 or abs(offset) > tolerance or alignment < SMOOTH_COSINE:
                        break
                    states[y, x] = 2
                    y, x = y + row_step, x + column_step


def measure_distances(
    model: SurfaceModel, points: Array, camera_to_model: Array, cull_back_faces: bool = True
) -> Array:
    """Return the distance `[N]` of `points` `[N, 3]` from the model in one pose `[4, 4]`."""
    poses = camera_to_model[None]
    return abs(run_icp(model, points, poses, np.zeros(0), False, cull_back_faces)[1][0])


class FrameSearch:
    """The search for one model in one frame.

    Args:
        model: The model.
        frame: The frame.
    """

    def __init__(self, model: SurfaceModel, frame: DepthFrame) -> None:
        self.model, self.frame = model, frame
        self.is_foreground = frame.plane_lengths < MAX_PLANE_LENGTH * model.radius
        self.is_unclaimed = self.is_foreground  # without the points of earlier batches' copies

    def find_candidates(
        self, table: PairTable, reference_fraction: float, min_fitness: float
    ) -> list[Candidate]:
        """Return the verified poses, which may overlap.

        Hypotheses are refined in batches until they give no further copy of the model.

        Args:
            table: The model's point pairs.
            reference_fraction: As for `vote_for_poses`.
            min_fitness: The fitness below which a pose is discarded.
        """
        frame, radius = self.frame, self.model.radius
        points = frame.image.points
        is_resolved = points[:, 2] < MAX_PIXEL_SIZE * radius * frame.image.intrinsics[0]
        rows = np.flatnonzero(self.is_foreground & is_resolved & (frame.noise < MAX_NOISE * radius))
        poses, references = vote_for_poses(
            table, points.take(rows, 0), frame.normals.take(rows, 0), reference_fraction
        )
        scores = self._score_poses(poses, 128, 0.3)
        candidates: list[Candidate] = []
        is_explained, copy_count, failure_count = np.zeros(len(points), bool), 0, 0
        while (pending := np.flatnonzero((scores > 0) & ~is_explained[rows[references]])).size:
            previous_count, refined, batch_scores = copy_count, poses[pending], scores[pending]
            for stage in STAGES:
                selected = self._select_poses(refined, batch_scores, stage)
                refined, batch_scores = self._refine_poses(refined[selected], stage)
                pending = pending[selected]
            scores[pending] = 0  # The next batch tries other hypotheses.
            for pose in refined:
                if candidate := self._verify_pose(pose, min_fitness):
                    candidates.append(candidate)
                    if candidate.compute_fitness(is_explained) >= min_fitness:
                        is_explained[candidate.inliers] = True
                        copy_count += 1
            failure_count = 0 if copy_count > previous_count else failure_count + 1
            if failure_count > min(copy_count // COPIES_PER_RETRY, MAX_RETRY_COUNT):
                break
            self.is_unclaimed = self.is_foreground & ~is_explained
        return candidates

    def _match_poses(self, poses: Array, surfels: Array, gate: float) -> tuple[Array, Array]:
        frame, offset = self.frame, CONTOUR_OFFSET * self.model.radius
        intrinsics = np.array(frame.image.intrinsics, float32)
        scene = frame.image.indices, intrinsics, frame.depths_and_normals, self.is_unclaimed
        flat_poses = np.ascontiguousarray(poses[:, :3].reshape(-1, 12), float32)
        return _match_surfels(np.ascontiguousarray(surfels.T), flat_poses, *scene, gate, offset)

    def _score_poses(self, poses: Array, surfel_count: int, gate: float) -> Array:
        """Rank poses. A model that is sunk into a larger surface has no contour."""
        surfels = self.model.surfels[:surfel_count]
        agreements, contours = self._match_poses(poses, surfels, gate * self.model.radius)[1].T
        return agreements * (MIN_CONTOUR_WEIGHT + contours)

    def _select_poses(self, poses: Array, scores: Array, stage: _Stage) -> Array:
        cells = np.floor(invert_poses(poses)[:, :3, 3] / (CELL_SIZE * self.model.radius))
        groups = np.unique(cells @ [1, 2**16, 2**32], return_inverse=True)[1]
        return select_top_per_group(scores, groups, stage.pose_count, stage.max_per_cell)

    def _refine_poses(self, poses: Array, stage: _Stage) -> tuple[Array, Array]:
        """Run ICP on the points that each pose covers, and return the poses and their scores."""
        model, surfels = self.model, self.model.surfels[: stage.surfel_count]
        points, is_final = self.frame.image.points, stage is STAGES[-1]
        for gate in model.radius * np.array(stage.gates):
            matches, scales = self._match_poses(poses, surfels, gate)[0], gate * ICP_SCALES
            poses = run_icp_on_subsets(model, points, matches, poses, scales, is_final)
        return poses, self._score_poses(poses, max(stage.surfel_count, 256), stage.gates[-1] / 2)

    def _get_window(self, pose: Array) -> Array:
        """Return the part of the index image around the model."""
        (x, y, z), (fx, fy, cx, cy) = invert_poses(pose)[:3, 3], self.frame.image.intrinsics
        z = max(z, self.model.radius)
        margin = (1 + GROWTH_DISTANCE) * self.model.radius * np.array([-1, 1])
        left, right = (fx * (x + margin) / z + cx).clip(0).astype(int)
        top, bottom = (fy * (y + margin) / z + cy).clip(0).astype(int)
        return self.frame.image.indices[top : bottom + 1, left : right + 1].copy()

    def _verify_pose(self, pose: Array, min_fitness: float) -> Candidate | None:
        """Score a camera-to-model `pose` `[4, 4]`, or return `None` if below `min_fitness`."""
        model, frame, poses = self.model, self.frame, pose[None]
        window = self._get_window(pose)
        is_valid = (window >= 0) & self.is_foreground[window]
        rows = window[is_valid]
        distances = measure_distances(model, frame.image.points.take(rows, 0), pose)
        noise = frame.noise[rows[distances < MAX_TOLERANCE * model.radius]]
        if len(noise) < MIN_INLIER_COUNT:
            return None
        tolerance = math.hypot(NOISE_FACTOR * noise.mean(), MODEL_TOLERANCE * model.radius)
        tolerance = min(tolerance, MAX_TOLERANCE * model.radius)
        is_inlier = distances < tolerance
        if is_inlier.sum() < MIN_INLIER_COUNT:
            return None

        areas = verify_poses(model, frame.image, poses, tolerance, 2048)
        fitness = compute_fitness(distances[None, is_inlier], tolerance, areas)[0]
        if fitness < min_fitness:
            return None
        cosines = compute_visibility(model.surfels, model.spacing, pose, 2048)
        visible_surfels = model.surfels[np.flatnonzero(cosines > 0)]
        fitness *= max(self._match_poses(poses, visible_surfels, 2 * tolerance)[1][0, 0], 0) ** 0.5
        if fitness < min_fitness:
            return None
        penetration = self._measure_penetration(pose, window, tolerance)
        fitness *= np.interp(penetration, PENETRATION_RANGE, [1, 0])
        if fitness < min_fitness:
            return None

        states = np.full(window.shape, -1, np.int8)
        states[is_valid] = is_inlier
        distance = GROWTH_DISTANCE * model.radius
        _grow_region(window, frame.image.points, frame.normals, states, distance, tolerance)
        return Candidate(pose, float(fitness), tolerance, rows[is_inlier], window[states == 2])

    def _measure_penetration(self, pose: Array, window: Array, tolerance: float) -> float:
        """Return the fraction of the model that is behind the background planes that it touches."""
        model, frame = self.model, self.frame
        rows = window[(window >= 0) & ~self.is_foreground[window]]
        distances = measure_distances(model, frame.image.points.take(rows, 0), pose, False)
        rows = rows[distances < CONTACT_DISTANCE * model.radius]
        if len(rows) < MIN_CONTACT_COUNT:
            return 0.0
        rows = rows[:: len(rows) // MIN_CONTACT_COUNT]
        normals = frame.plane_normals[rows]
        positions = transform_points(invert_poses(pose), model.surfels[:256, :3])
        heights = positions @ normals.T - (frame.image.points[rows] * normals).sum(1)
        return float((heights < -tolerance).mean())
