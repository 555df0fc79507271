"""Base classes of transforms and corruptions. Each processes a batch on its device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from mmcv.transforms import BaseTransform
from torch import Tensor

from pcda.clouds import Clouds, keep_points, with_points
from pcda.registry import DEGRADATIONS, TRANSFORMS
from pcda.transforms.geometry import moved

Changes = Mapping[str, Tensor]  # a subset of the entries of `Clouds`


def apply_with_probability(
    probability: float, points: Tensor, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """Apply a function to a random subset of clouds.

    Args:
        probability: The probability that a cloud is transformed.
        points: Coordinates, shape `[B, N, 3]`.
        function: A function of the coordinates that preserves their shape.

    Returns:
        Coordinates, shape `[B, N, 3]`.
    """
    is_selected = torch.rand_like(points[:, :1, :1]) < probability
    return torch.where(is_selected, function(points), points)


class CoordinateTransform(BaseTransform):
    """Base class of transforms that change only coordinates.

    Attributes:
        transforms_normals: Whether normals follow the affine fit of the transform. Set it to False
            in a transform that displaces points independently.
    """

    transforms_normals = True

    def transform(self, clouds: Clouds) -> Clouds:
        points = self.transform_points(clouds["points"])
        return moved(clouds, points) if self.transforms_normals else with_points(clouds, points)

    @abstractmethod
    def transform_points(self, points: Tensor) -> Tensor:
        """Return the transformed coordinates of `points`, shape `[B, N, 3]`."""


class Degradation(ABC):
    """Base class of corruptions: the steps of a simulator, which model how scans differ from CAD.

    Attributes:
        transforms_normals: As in `CoordinateTransform`.
        needs_up_axis: Whether the corruption assumes upright objects. A simulator skips it if the
            target has arbitrary orientation.
    """

    transforms_normals = True
    needs_up_axis = False

    @abstractmethod
    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        """Corrupt a batch.

        Args:
            clouds: A batch of B clouds, with the mask `kept`.
            strength: The severity for each cloud, from 0 to 1, shape `[B, 1]`.

        Returns:
            The entries of `clouds` that change. To remove points, clear them in `kept`.
        """

    def estimate_severity(self, measurements: Mapping[str, Tensor]) -> Tensor | None:
        """Convert measurements of a sensor to severities.

        Args:
            measurements: The values `[M]` of M crops by name, from `measure_sensor_errors`.

        Returns:
            The severity of each crop, shape `[M]`, or None if this corruption was not measured.
        """
        return None

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        """Describe the corruption at a severity, in physical units, for the summary table.

        Args:
            severity: A value from 0 to 1.
            radius: The typical object radius in meters, if it is known.

        Returns:
            A short phrase, such as "tilt up to 45 degrees per axis".
        """
        return f"severity {severity:.2f}"


def format_length(length: float, radius: float | None) -> str:
    """Format a `length` in object radii, and in millimeters if `radius` (meters) is known."""
    text = f"{length:.2g} radii"
    if radius is None:
        return text
    millimeters = float(f"{1000 * length * radius:.2g}")
    return f"{text} (about {millimeters:g} mm)"


def compute_changes(corruption: Degradation, clouds: Clouds, severity: Tensor) -> dict[str, Tensor]:
    """Apply a corruption, and transform the normals if it does not return them.

    Args:
        corruption: The corruption to apply.
        clouds: A batch of B clouds.
        severity: Values from 0 to 1, shape `[B, 1]`.

    Returns:
        The entries of `clouds` that change.
    """
    changes = dict(corruption(clouds, severity))
    if (
        "points" in changes
        and "normals" in clouds.keys() - changes.keys()
        and corruption.transforms_normals
    ):
        changes["normals"] = moved(clouds, changes["points"])["normals"]
    return changes


class CorruptionTransform(BaseTransform, Degradation):
    """Base class of corruptions that are also augmentations, which run at severity 1."""

    def __call__(self, clouds: Clouds, strength: Tensor | None = None) -> Any:
        return self.transform(clouds) if strength is None else self.corrupt(clouds, strength)

    def transform(self, clouds: Clouds) -> Clouds:
        points = clouds["points"]
        with_mask: Clouds = {**clouds, "kept": torch.ones_like(points[..., 0], dtype=torch.bool)}
        changes = compute_changes(self, with_mask, points.new_ones(len(points), 1))
        kept, changed = changes.pop("kept", None), cast(Clouds, {**clouds, **changes})
        return changed if kept is None else keep_points(changed, kept)

    @abstractmethod
    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        """Return the entries of `clouds` that change at `severity` `[B, 1]`."""


def register_corruption_transform(transform_class: type[CorruptionTransform]) -> Any:
    """Register `transform_class` in both `TRANSFORMS` and `DEGRADATIONS`."""
    TRANSFORMS.register_module(module=transform_class)
    return DEGRADATIONS.register_module(module=transform_class)
