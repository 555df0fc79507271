"""Per-point input features other than coordinates, configured by `data.channels`."""

from pcda.channels.base import ENTRIES, Channel, Channels, EntryName, Sample
from pcda.channels.fields import Colour, Field, Intensity
from pcda.channels.heat import HeatKernel
from pcda.channels.normals import Normals

__all__ = [
    "ENTRIES",
    "Channel",
    "Channels",
    "Colour",
    "EntryName",
    "Field",
    "HeatKernel",
    "Intensity",
    "Normals",
    "Sample",
]
