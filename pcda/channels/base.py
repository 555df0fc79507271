"""The channel base class, and the container for a config's channels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from pcda.errors import require
from pcda.geometry.axes import Axis
from pcda.registry import CHANNELS

Array = NDArray[Any]
EntryName = Literal["channels", "normals", "intrinsic"]  # keys of `Clouds`
ENTRIES: tuple[EntryName, ...] = get_args(EntryName)


class Sample(NamedTuple):
    """The input of a channel: one preprocessed cloud, without padding.

    Attributes:
        points: Coordinates with z up in the unit ball, in farthest point sampling order, `[n, 3]`.
        fields: The file's values of the channel's `fields` at those points, shape `[n, F]`.
        up: The file's up axis.
    """

    points: Array
    fields: Array
    up: Axis


class Channel(ABC):
    """Base class of per-point features that are computed once for each cloud, independently.

    Attributes:
        width: The number of values per point.
        fields: The names of the file's fields that the channel reads.
        entry: The key of `Clouds` that receives the values.
        is_slow: Whether the cache computes the channel in multiple processes.
    """

    width = 1
    fields: Sequence[str] = ()
    entry: EntryName = "channels"
    is_slow = False

    @abstractmethod
    def __call__(self, sample: Sample) -> Array:
        """Return the values for the n points of `sample`, shape `[n, width]`."""


class Channels:
    """The channels of a config.

    Args:
        configs: Configs of registered channels. A string selects that field of the file unchanged.

    Attributes:
        fields: The names of all fields that the channels read, in order.
        widths: The total number of values per point, by key of `Clouds`.
    """

    def __init__(self, configs: Sequence[str | Mapping[str, Any]] = ()) -> None:
        self.configs = [
            config if isinstance(config, str) else _convert_to_dict(config) for config in configs
        ]
        self.members: list[Channel] = [
            CHANNELS.build({"type": "Field", "name": config} if isinstance(config, str) else config)
            for config in self.configs
        ]
        self.fields = [name for channel in self.members for name in channel.fields]
        self.widths: dict[EntryName, int] = {}
        for entry in ENTRIES:
            if width := sum(channel.width for channel in self.members if channel.entry == entry):
                self.widths[entry] = width
        require(self.widths.get("normals", 3) == 3, "data.channels lists normals more than once.")

    @property
    def are_fields(self) -> bool:
        """Whether all channels are unchanged fields, which do not depend on other points."""
        return all(isinstance(config, str) for config in self.configs)

    @property
    def are_slow(self) -> bool:
        """Whether any channel sets `is_slow`."""
        return any(channel.is_slow for channel in self.members)

    def compute_values(
        self, points: Array, fields: Array, up: Axis, distinct_count: int
    ) -> dict[EntryName, Array]:
        """Compute all channels for one cloud.

        Args:
            points: Preprocessed coordinates, shape `[N, 3]`.
            fields: The values of `self.fields` at those points, shape `[N, F]`.
            up: The file's up axis.
            distinct_count: The number of points before the cloud is padded by repetition.

        Returns:
            Arrays of shape `[N, width]`, by key of `Clouds`.
        """
        point_count = len(points)
        points, fields = points[:distinct_count], fields[:distinct_count]
        columns: dict[EntryName, list[Array]] = {entry: [] for entry in self.widths}
        for channel in self.members:
            channel_fields, fields = np.hsplit(fields, [len(channel.fields)])
            values = np.asarray(channel(Sample(points, channel_fields, up)), np.float32)
            require(
                values.shape == (len(points), channel.width) and np.isfinite(values).all(),
                f"{type(channel).__name__} must return finite values of shape "
                f"{[len(points), channel.width]}, but returned shape {list(values.shape)} "
                f"with {np.count_nonzero(~np.isfinite(values))} non-finite value(s).",
            )
            columns[channel.entry].append(values)
        cyclic_indices = np.arange(point_count) % len(points)
        return {entry: np.hstack(values)[cyclic_indices] for entry, values in columns.items()}


def _convert_to_dict(config: Any) -> dict[str, Any]:
    require(
        isinstance(config, Mapping),
        f"An item of data.channels must be a field name or a dict with a 'type', not {config!r}.",
    )
    return dict(config)
