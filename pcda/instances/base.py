"""The interfaces of the two stages of instance extraction. Coordinates are in meters."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pcda.instances.graph import Array

Z_AXIS = np.array([0.0, 0.0, 1.0])


class Support(NamedTuple):
    """The surfaces that objects rest on.

    Attributes:
        is_support: Whether each point belongs to the ground, a table or a bin, shape `[N]`.
        is_background: Whether each point is behind or beside the support, shape `[N]`.
        up: The unit vector that points from the support to the objects, shape `[3]`.
    """

    is_support: Array
    is_background: Array
    up: Array


class SupportRemover(ABC):
    """The base class of the components in `SUPPORTS`."""

    @abstractmethod
    def __call__(
        self, points: Array, up: Array | None = None, viewpoint: Array | None = None
    ) -> Support:
        """Find the support of a scene.

        Args:
            points: Finite coordinates, shape `[N, 3]`.
            up: The approximate up direction, shape `[3]`, if it is known.
            viewpoint: The sensor position, shape `[3]`, if it is known.

        Returns:
            The support.
        """


class InstanceSegmenter(ABC):
    """The base class of the components in `SEGMENTERS`."""

    @abstractmethod
    def __call__(self, points: Array, up: Array = Z_AXIS, viewpoint: Array | None = None) -> Array:
        """Group points into objects.

        Args:
            points: Finite coordinates without the support, shape `[N, 3]`, with N > 0.
            up: The up direction, shape `[3]`.
            viewpoint: The sensor position, shape `[3]`, if it is known.

        Returns:
            Each point's instance, shape `[N]`, numbered from 0, or -1 for no object.
        """


def build_leveling_rotation(up: Array) -> Array:
    """Return the smallest rotation `[3, 3]` that right-multiplies the row vector `up` to z."""
    x, y, z = up / np.linalg.norm(up)
    if z < 1e-9 - 1:
        return np.diag([1.0, -1.0, -1.0])
    cross = np.array([[0, 0, x], [0, 0, y], [-x, -y, 0]])
    return np.eye(3) + cross + cross @ cross / (1 + z)
