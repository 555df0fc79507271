"""The base class of scan simulators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from pcda.clouds import Clouds

BatchSampler = Callable[[int], Clouds]  # maps a count to a batch of that many random clouds


class Simulator(ABC):
    """Base class of the scan simulator that `train_dataloader.degrade` configures.

    It is fitted once at the start of a run. Every checkpoint stores its state, which a resumed run
    restores instead of fitting again.
    """

    @abstractmethod
    def __call__(self, clouds: Clouds, num_points: int) -> Clouds:
        """Simulate scans of source clouds.

        Args:
            clouds: A batch of cached source clouds on the CPU.
            num_points: The number of points in each output cloud.

        Returns:
            A batch in the unit ball, with `points` of shape `[B, num_points, 3]`.
        """

    @abstractmethod
    def fit(self, source: BatchSampler, target: BatchSampler) -> None:
        """Fit the simulator to the target domain.

        Args:
            source: Samples batches of labeled source clouds.
            target: Samples batches of target clouds, without labels.
        """

    def apply_measurements(self, measurements: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Receive direct measurements of the sensor, before `fit`. By default, ignore them.

        Args:
            measurements: The values `[M]` of M crops by name, from `measure_sensor_errors`.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return the fitted state, as tensors and built-in types."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state` that `state_dict` returned."""

    def summary(self) -> list[dict[str, Any]]:
        """Return the rows of a summary table for the console and the report."""
        return []

    def format_fit_summary(self) -> str:
        """Describe how well simulated scans match the target, or return an empty string."""
        return ""
