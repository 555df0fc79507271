"""The inferencer's result for one input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pcda.geometry.axes import TO_Z_UP, Axis

POSE_COLUMNS = ["qx", "qy", "qz", "qw", "tx", "ty", "tz", "fitness"]


def convert_pose_to_values(pose: NDArray[np.float64]) -> list[float]:
    """Return the quaternion and the translation of `pose` `[4, 4]`, as in `POSE_COLUMNS`."""
    from scipy.spatial.transform import Rotation

    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat(canonical=True)
    return [*quaternion.tolist(), *pose[:3, 3].tolist()]


@dataclass(frozen=True)
class ObjectFrame:
    """The similarity transform from an input's coordinates to those that the encoder received.

    Attributes:
        center: The origin of the frame in the input's coordinates, shape `[3]`.
        radius: The distance that is scaled to 1, in the input's unit.
        up: The input's up axis, which is rotated to z.
        rotation: The canonicalization that follows, as a matrix `[3, 3]` that right-multiplies row
            vectors. It is the identity if `model.encoder.frame` is None. With test-time rotations,
            it is that of the unrotated view.
    """

    center: NDArray[np.float64]
    radius: float
    up: Axis
    rotation: NDArray[np.float32]

    def transform_points(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Map `points` `[N, 3]` from the input's coordinates to canonical coordinates `[N, 3]`."""
        return (points - self.center) / self.radius @ TO_Z_UP[self.up] @ self.rotation


@dataclass(frozen=True)
class Result:
    """The prediction for one file or array.

    Attributes:
        label: The most probable class, or "unknown" if the object is rejected. For segmentation,
            the most frequent part.
        confidence: The probability of the most probable class, even if the object is rejected. For
            segmentation, its mean over the points.
        probabilities: Shape `[classes]`, or `[points, parts]` for segmentation.
        features: Global features, shape `[D]`.
        points: For segmentation, the input's rows or mesh vertices, shape `[points, 3]`.
        parts: For segmentation, the part number of each of `points`, or -1 for an invalid row.
        novelty: The OOD score, which is 1 at the default threshold. It is None if the model has no
            OOD detector.
        indices: The input's row index of each sampled point, in farthest point order. Indices
            repeat if the input has too few points. It is None for a mesh, whose surface is sampled.
        frame: The transform from the input's coordinates to the encoder's.
        pose: With `models`, the transform `[4, 4]` from the CAD file's coordinates, converted to
            the input's unit, into the input's frame. It is None for an unknown object.
        fitness: With `models`, the fitness of the best model, from 0 to 1. Where the fit overrides
            the network's class, it is also the `confidence`.
    """

    label: str
    confidence: float
    probabilities: NDArray[np.float32]
    features: NDArray[np.float32]
    points: NDArray[np.float64] | None = None
    parts: NDArray[np.int32] | None = None
    novelty: float | None = None
    indices: NDArray[np.int64] | None = None
    frame: ObjectFrame | None = None
    pose: NDArray[np.float64] | None = None
    fitness: float | None = None

    def get_pose_values(self) -> list[float]:
        """Return the values of `POSE_COLUMNS`, with NaN for those that the result lacks."""
        fitness = np.nan if self.fitness is None else self.fitness
        if self.pose is None:
            return [*[np.nan] * (len(POSE_COLUMNS) - 1), fitness]
        return [*convert_pose_to_values(self.pose), fitness]
