"""Extraction of object instances from whole scans."""

from pcda.instances.base import InstanceSegmenter, Support, SupportRemover
from pcda.instances.convexity import ConvexSegmenter
from pcda.instances.euclidean import EuclideanSegmenter
from pcda.instances.extractor import InstanceExtractor
from pcda.instances.ground import MorphologicalGround
from pcda.instances.outdoor import OutdoorSegmenter
from pcda.instances.planes import PlaneSupport
from pcda.instances.result import SceneObject, SceneResult

__all__ = [
    "ConvexSegmenter",
    "EuclideanSegmenter",
    "InstanceExtractor",
    "InstanceSegmenter",
    "MorphologicalGround",
    "OutdoorSegmenter",
    "PlaneSupport",
    "SceneObject",
    "SceneResult",
    "Support",
    "SupportRemover",
]
