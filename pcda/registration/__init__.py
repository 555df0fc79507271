"""Pose estimation and verification of CAD models in single-view scans, by geometry alone."""

from pcda.registration.catalog import ModelCatalog
from pcda.registration.detection import Detection, FrameDetections, PointPairDetector
from pcda.registration.model import SurfaceModel, build_surface_model
from pcda.registration.model_files import load_surface_model
from pcda.registration.multi_start import MultiStartICP
from pcda.registration.results import Decision, Fit, Match
from pcda.registration.symmetry import Symmetries, find_symmetries
from pcda.registry import REGISTRATIONS

__all__ = [
    "REGISTRATIONS",
    "Decision",
    "Detection",
    "Fit",
    "FrameDetections",
    "Match",
    "ModelCatalog",
    "MultiStartICP",
    "PointPairDetector",
    "SurfaceModel",
    "Symmetries",
    "build_surface_model",
    "find_symmetries",
    "load_surface_model",
]
