"""Labellers, which propose pseudo labels for the target between training rounds."""

from pcda.labellers.base import Labeller
from pcda.labellers.centroids import NearestCentroid
from pcda.labellers.confidence import SelfPaced
from pcda.labellers.geometric import GeometricFit
from pcda.labellers.source_free import GatedRefinement
from pcda.labellers.structure import TargetStructure
from pcda.labellers.voting import ReliableVote

__all__ = [
    "GatedRefinement",
    "GeometricFit",
    "Labeller",
    "NearestCentroid",
    "ReliableVote",
    "SelfPaced",
    "TargetStructure",
]
