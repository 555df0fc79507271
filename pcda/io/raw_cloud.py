"""The point cloud type that readers pass to preprocessing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcda.errors import require


class RawCloud(NamedTuple):
    """A point cloud before normalization and sampling.

    Attributes:
        points: Coordinates in any unit and with any origin, shape `[N, 3]`.
        parts: Part labels, shape `[N]`. A negative label marks an unlabeled point.
        channels: The per-point fields that `data.channels` selects, shape `[N, C]`.
        unit: The length of one coordinate unit in meters, or None if the file declares none.
    """

    points: NDArray[Any]
    parts: NDArray[Any] | None = None
    channels: NDArray[Any] | None = None
    unit: float | None = None

    def select_channels(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Gather the channel values of some points, and check that they are finite.

        Args:
            indices: Point indices, shape `[M]`.

        Returns:
            The values, shape `[M, C]`, where `C` is 0 if the cloud has no channels.
        """
        if self.channels is None:
            return np.empty((len(indices), 0), np.float32)
        values = self.channels[indices].astype(np.float32)
        invalid_count = np.count_nonzero(~np.isfinite(values))
        require(not invalid_count, f"{invalid_count:,} channel values are NaN or infinite.")
        return values
