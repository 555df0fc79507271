"""The results of registration and of catalog matching."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from pcda.registration.jit import Array


class Decision(Enum):
    """Whether a scan shows the best model."""

    CONFIDENT = "confident"  # The fitness is high, and no other class fits as well.
    DOUBTFUL = "doubtful"  # The fitness is moderate, or another class fits as well.
    NO_FIT = "no_fit"  # No model fits, so the object is unknown.


@dataclass(frozen=True, eq=False)
class Fit:
    """A model's pose in a scan of N points. Lengths are in the scan's unit.

    Attributes:
        pose: Maps the model's coordinates, converted to the scan's unit, into the scan's frame,
            shape `[4, 4]`.
        fitness: From 0 to 1. It falls with points that are off the model, with model surface in
            free space, and with visible model surface that the scan lacks.
        residuals: Each point's distance from the surface that faces the sensor, shape `[N]`. It
            is negative inside the model, and NaN for an invalid point.
        inliers: Whether each absolute residual is at most `tolerance`, shape `[N]`.
        tolerance: The inlier distance.
        viewpoint: The given or estimated sensor position in the scan's frame, shape `[3]`.
    """

    pose: Array
    fitness: float
    residuals: Array
    inliers: Array
    tolerance: float
    viewpoint: Array


@dataclass(frozen=True, eq=False)
class Match:
    """The class whose model fits a scan best.

    Attributes:
        label: The best class, even if `decision` is `NO_FIT`. It is `None` if the scan has too
            few points, or if no model has a plausible size.
        fit: The fit of that class, or `None` if `label` is.
        decision: Whether the scan shows that class.
        class_fitness: The fitness of each class that reached the last stage, best first.
    """

    label: str | None
    fit: Fit | None
    decision: Decision
    class_fitness: Mapping[str, float]

    @property
    def pose(self) -> Array | None:
        """`fit.pose`, or `None` without a fit."""
        return self.fit.pose if self.fit else None

    @property
    def fitness(self) -> float:
        """`fit.fitness`, or 0 without a fit."""
        return self.fit.fitness if self.fit else 0.0

    @property
    def runner_up_fitness(self) -> float:
        """The highest fitness of a class other than `label`, or 0 if there is none."""
        others = (fitness for label, fitness in self.class_fitness.items() if label != self.label)
        return max(others, default=0.0)
