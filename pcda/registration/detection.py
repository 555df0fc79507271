"""Finds CAD models in a depth frame, without a segmentation."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numba
import numpy as np

from pcda.errors import require
from pcda.registration.depth_frame import DepthFrame, prepare_frame
from pcda.registration.frame_search import (
    MAX_PLANE_LENGTH,
    Candidate,
    FrameSearch,
    measure_distances,
)
from pcda.registration.jit import Array
from pcda.registration.model import SurfaceModel
from pcda.registration.point_pairs import STEP_FACTOR, PairTable, build_pair_table
from pcda.registration.poses import build_poses, invert_poses
from pcda.registration.verification import DepthImage
from pcda.registry import POSE_DETECTORS

MIN_PIXEL_COUNT = 75_000  # after subsampling
MASK_TOLERANCE_FACTOR = 1.5
MAX_THREAD_COUNT = 4  # The Python code between the kernels limits the speedup.


class Detection(NamedTuple):
    """One object in a frame.

    Attributes:
        label: The name of its model.
        pose: Maps the model's coordinates, converted to the frame's unit, into the camera's frame,
            shape `[4, 4]`.
        fitness: From 0 to 1. It has more factors than `Fit.fitness`, and is therefore lower.
    """

    label: str
    pose: Array
    fitness: float


class FrameDetections(NamedTuple):
    """The objects in a frame of N points.

    Attributes:
        detections: The objects, in order of decreasing fitness.
        instances: Each point's index into `detections`, or -1, shape `[N]`.
        plane_normals: The normal of the background plane that contains each point, or zero, shape
            `[N, 3]`. A background plane is too long for every model.
    """

    detections: list[Detection]
    instances: Array
    plane_normals: Array


def _select_stride(image: DepthImage, min_radius: float) -> int:
    """Subsample while the smallest model keeps about two pixels per sampling step."""
    pixel_size = np.median(image.points[::16, 2]) / image.intrinsics[0]
    max_stride = math.sqrt(image.indices.size / MIN_PIXEL_COUNT)
    return max(int(min(STEP_FACTOR * min_radius / pixel_size / 2 + 0.5, max_stride)), 1)


def _select_candidates(
    candidates: list[tuple[str, Candidate]], point_count: int, min_fitness: float
) -> list[tuple[str, Candidate, float]]:
    """Greedily keep the best candidate for each object, among all models, with its fitness."""
    is_explained, kept = np.zeros(point_count, bool), []
    while candidates:
        values = np.array([candidate.compute_fitness(is_explained) for _, candidate in candidates])
        if values.max() < min_fitness:
            break
        label, best = candidates[values.argmax()]
        is_explained[best.inliers] = True
        kept.append((label, best, float(values.max())))
        candidates = [candidates[index] for index in np.flatnonzero(values)]
    return sorted(kept, key=lambda entry: -entry[2])


def _find_frame_indices(frame: DepthFrame, points: Array) -> Array:
    """Return the index of the frame's point in the nearest pixel to each of `points`, or -1."""
    (fx, fy, cx, cy), indices = frame.image.intrinsics, frame.image.indices
    columns = (fx * points[:, 0] / points[:, 2] + cx + 0.5).clip(0, indices.shape[1] - 1)
    rows = (fy * points[:, 1] / points[:, 2] + cy + 0.5).clip(0, indices.shape[0] - 1)
    return indices[rows.astype(int), columns.astype(int)]


def _assign_points(
    points: Array, plane_lengths: Array, objects: list[tuple[SurfaceModel, Candidate]]
) -> Array:
    """Return the index of the nearest object within its tolerance for each point, or -1."""
    instances, min_distances = np.full(len(points), -1, np.int32), np.full(len(points), np.inf)
    for index, (model, candidate) in enumerate(objects):
        tolerance = MASK_TOLERANCE_FACTOR * candidate.tolerance
        center = invert_poses(candidate.camera_to_model)[:3, 3]
        rows = np.flatnonzero(abs(points[:, 0] - center[0]) < model.radius + tolerance)
        rows = rows[plane_lengths[rows] < MAX_PLANE_LENGTH * model.radius]
        distances = measure_distances(model, points[rows], candidate.camera_to_model)
        is_nearest = distances < np.minimum(min_distances[rows], tolerance)
        instances[rows[is_nearest]], min_distances[rows[is_nearest]] = index, distances[is_nearest]
    return instances


@POSE_DETECTORS.register_module()
class PointPairDetector:
    """Finds every copy of several models in a depth image, by point pair voting.

    Planes that are longer than a model are ignored. The other points vote for poses, ICP refines
    them, and a comparison with the depth image verifies them, free space included. Where poses
    explain the same points, the best one is kept. All distances follow from each model's radius
    and from the measured noise, and the result is deterministic.

    Args:
        min_fitness: The fitness below which a pose is discarded. A lower value finds more
            occluded objects, and more false ones.
        reference_fraction: The fraction of the sampled points that each propose one pose. The
            time for voting is proportional to it.
    """

    def __init__(self, min_fitness: float = 0.5, reference_fraction: float = 0.2) -> None:
        options = {"min_fitness": min_fitness, "reference_fraction": reference_fraction}
        for name, value in options.items():
            require(0 < value <= 1, f"{name} must be above 0 and at most 1, not {value}.")
        self.min_fitness, self.reference_fraction = min_fitness, reference_fraction
        self._tables: WeakKeyDictionary[SurfaceModel, PairTable] = WeakKeyDictionary()

    def __call__(self, models: Mapping[str, SurfaceModel], image: DepthImage) -> FrameDetections:
        """Search one frame.

        Args:
            models: The models by name, in the unit of `image`.
            image: The frame, whose points are finite and have positive z.

        Returns:
            The objects and their points.
        """
        require(models, "models must have at least one model, but is empty.")
        points, radii = image.points, [model.radius for model in models.values()]
        frame = prepare_frame(image, _select_stride(image, min(radii))) if len(points) else None
        if frame is None:
            return FrameDetections([], np.full(len(points), -1, np.int32), np.zeros_like(points))
        with ThreadPoolExecutor(min(numba.config.NUMBA_NUM_THREADS, MAX_THREAD_COUNT)) as executor:
            groups = executor.map(lambda model: self._search_model(model, frame), models.values())
            named_groups = zip(models, groups, strict=True)
            candidates = [(label, item) for label, group in named_groups for item in group]
        kept = _select_candidates(candidates, len(frame.normals), self.min_fitness)

        detections = []
        for label, candidate, fitness in kept:
            to_centered = build_poses(np.eye(3), -models[label].center)
            pose = invert_poses(candidate.camera_to_model) @ to_centered
            detections.append(Detection(label, pose, fitness))
        rows = _find_frame_indices(frame, points)
        plane_lengths = np.where(rows >= 0, frame.plane_lengths[rows], 0)
        objects = [(models[label], candidate) for label, candidate, _ in kept]
        is_background = plane_lengths >= MAX_PLANE_LENGTH * max(radii)
        plane_normals = frame.plane_normals.take(rows, 0) * is_background[:, None]
        instances = _assign_points(points, plane_lengths, objects)
        return FrameDetections(detections, instances, plane_normals)

    def _search_model(self, model: SurfaceModel, frame: DepthFrame) -> list[Candidate]:
        if model not in self._tables:
            self._tables[model] = build_pair_table(model)
        search = FrameSearch(model, frame)
        return search.find_candidates(
            self._tables[model], self.reference_fraction, self.min_fitness
        )
