"""Networks and their components, and the model that trains one with a set of objectives."""

from pcda.models.adaptation import AdaptationModel
from pcda.models.encoders import (
    DGCNN,
    Encoder,
    Features,
    PointNet,
    PointNeXt,
    PointTransformer,
    SampledFeatures,
    check_encoder,
)
from pcda.models.heads import GlobalHead, PointHead
from pcda.models.network import Network
from pcda.models.prediction import Prediction

__all__ = [
    "DGCNN",
    "AdaptationModel",
    "Encoder",
    "Features",
    "GlobalHead",
    "Network",
    "PointHead",
    "PointNeXt",
    "PointNet",
    "PointTransformer",
    "Prediction",
    "SampledFeatures",
    "check_encoder",
]
