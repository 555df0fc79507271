"""Scan simulation: corruptions that match source clouds to the target distribution."""

from pcda.simulation.base import BatchSampler, Simulator
from pcda.simulation.corruptions import Clutter, Posing, Strays
from pcda.simulation.depth_artifacts import DepthSteps, MaskBackground, SmoothedEdges
from pcda.simulation.fitted import FittedSimulator
from pcda.simulation.lidar import ScanLines
from pcda.simulation.sensor import (
    DepthNoise,
    FlyingPixels,
    Fragment,
    Grazing,
    PictureEdge,
    SensorHeight,
    SensorView,
)

__all__ = [
    "BatchSampler",
    "Clutter",
    "DepthNoise",
    "DepthSteps",
    "FittedSimulator",
    "FlyingPixels",
    "Fragment",
    "Grazing",
    "MaskBackground",
    "PictureEdge",
    "Posing",
    "ScanLines",
    "SensorHeight",
    "SensorView",
    "Simulator",
    "SmoothedEdges",
    "Strays",
]
