from .augmentation import Jitter, RandomPose, RandomScale, RandomShift, RandomTilt, RandomTurn
from .base import CoordinateTransform, CorruptionTransform, Degradation
from .collapse import CollapseRegion
from .cropping import DropPatch, PlaneCrop, SelfOcclusion, UnevenDensity

__all__ = [
    "CollapseRegion",
    "CoordinateTransform",
    "CorruptionTransform",
    "Degradation",
    "DropPatch",
    "Jitter",
    "PlaneCrop",
    "RandomPose",
    "RandomScale",
    "RandomShift",
    "RandomTilt",
    "RandomTurn",
    "SelfOcclusion",
    "UnevenDensity",
]
