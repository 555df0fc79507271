"""Training objectives: registered modules that return named losses for a batch."""

from pcda.objectives.alignment.dann import DomainAdversary
from pcda.objectives.alignment.discrepancy import ClassifierDiscrepancy
from pcda.objectives.alignment.nodes import NodeAlignment
from pcda.objectives.base import Losses, Objective, Reconstruction
from pcda.objectives.information import InformationMaximization
from pcda.objectives.learned_augmentation import LearnedAugmentation
from pcda.objectives.metasets import MetaSets
from pcda.objectives.mixup import Mixup
from pcda.objectives.ssl.defrec import DefRec
from pcda.objectives.ssl.learnable import DestroyAndRebuild
from pcda.objectives.ssl.location import DistortionLocation
from pcda.objectives.ssl.puzzle import Puzzle
from pcda.objectives.ssl.rotation import RotationMixup, RotationPrediction
from pcda.objectives.ssl.scale import ScalePrediction
from pcda.objectives.ssl.squeeze import SqueezeReconstruction
from pcda.objectives.supervised import SelfTraining, Supervised

__all__ = [
    "ClassifierDiscrepancy",
    "DefRec",
    "DestroyAndRebuild",
    "DistortionLocation",
    "DomainAdversary",
    "InformationMaximization",
    "LearnedAugmentation",
    "Losses",
    "MetaSets",
    "Mixup",
    "NodeAlignment",
    "Objective",
    "Puzzle",
    "Reconstruction",
    "RotationMixup",
    "RotationPrediction",
    "ScalePrediction",
    "SelfTraining",
    "SqueezeReconstruction",
    "Supervised",
]
