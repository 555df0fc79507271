"""Channels that are read from the fields of a file."""

import numpy as np

from pcda.channels.base import Array, Channel, Sample
from pcda.registry import CHANNELS


@CHANNELS.register_module()
class Field(Channel):
    """One field of the file, unchanged. Both domains must use the same scale for it.

    Args:
        name: The name of the field.
    """

    def __init__(self, name: str) -> None:
        self.fields = [name]

    def __call__(self, sample: Sample) -> Array:
        return sample.fields


@CHANNELS.register_module()
class Colour(Channel):
    """RGB color scaled to [0, 1], from a file whose range ends at 1, 255 or 65,535."""

    width, fields = 3, ("red", "green", "blue")

    def __call__(self, sample: Sample) -> Array:
        max_value = sample.fields.max()
        if max_value < 2:
            return sample.fields
        return sample.fields / (255 if max_value < 256 else 65535)


@CHANNELS.register_module()
class Intensity(Channel):
    """The rank of each intensity within its cloud, in [0, 1], which is invariant to its scale."""

    fields = ("intensity",)

    def __call__(self, sample: Sample) -> Array:
        sorted_values = np.sort(sample.fields[:, 0])
        min_ranks, max_ranks = (
            sorted_values.searchsorted(sample.fields, side) for side in ("left", "right")
        )
        return (min_ranks + max_ranks) / (2 * len(sorted_values))
