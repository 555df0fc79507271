"""The objects of a scene."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pcda.instances.graph import Array
from pcda.io.scenes import Scene

BACKGROUND, SUPPORT, UNMEASURED = 0, -1, -2
CHUNK_POINTS = 2**20


@dataclass(frozen=True)
class SceneObject:
    """One object of a scene, which is one row of the output table.

    Attributes:
        instance: The object's number in its scene, from 1.
        indices: Its indices into the scene's points in increasing order, shape `[M]`. For a depth
            image, an index is `row * width + column`.
        center: The center of its axis-aligned bounding box in the scene's coordinates, shape `[3]`.
        size: The sides of that box, shape `[3]`.
        label: Its class, or "unknown" if it was rejected. It is None before classification.
        confidence: The probability of the most probable class.
        columns: Further values by column name, such as `p(car)`, `novelty` or a pose.
    """

    instance: int
    indices: Array
    center: Array
    size: Array
    label: str | None = None
    confidence: float | None = None
    columns: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SceneResult:
    """A scene and its objects.

    Attributes:
        scene: The input.
        instances: Each point's instance, shape `[N]`, int32. It is 0 for background, -1 for the
            support and -2 for an unmeasured point.
        objects: The objects, in order of their instance numbers.
        up: The up direction in the scene's coordinates, shape `[3]`.
    """

    scene: Scene
    instances: Array
    objects: list[SceneObject]
    up: Array

    @classmethod
    def from_instances(cls, scene: Scene, instances: Array, up: Array) -> "SceneResult":
        """Build a result with one unclassified object for each positive value of `instances`."""
        pieces: dict[int, list[Array]] = {}
        for start in range(0, len(instances), CHUNK_POINTS):  # chunks bound the memory for sorting
            chunk = instances[start : start + CHUNK_POINTS]
            rows = np.flatnonzero(chunk > 0).astype(np.int32)
            rows = rows[np.argsort(chunk[rows], kind="stable")]
            numbers, offsets = np.unique(chunk[rows], return_index=True)
            groups = np.split(rows + start, offsets)[1:]
            for number, indices in zip(numbers.tolist(), groups, strict=True):
                pieces.setdefault(number, []).append(indices)
        objects = []
        for number in sorted(pieces):
            indices = np.concatenate(pieces[number])
            lower, upper = _compute_bounds(scene.points, indices)
            center = (lower + upper) / 2
            if scene.file_points is not None:
                center = _compute_bounds(scene.file_points, indices).mean(0)
            objects.append(SceneObject(number, indices, center, upper - lower))
        return cls(scene, instances, objects, up)


def _compute_bounds(points: Array, indices: Array) -> Array:
    """Return the lower and upper corner `[2, 3]` of the bounding box of `points[indices]`."""
    columns = np.ascontiguousarray(points.take(indices, 0).T)
    return np.array([columns.min(1), columns.max(1)])
