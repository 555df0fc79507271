"""Encoders, which map points to global and per-point features."""

from pcda.models.encoders.base import Encoder, EncoderOutput, Features, SampledFeatures
from pcda.models.encoders.contract import check_encoder
from pcda.models.encoders.dgcnn import DGCNN
from pcda.models.encoders.point_transformer import PointTransformer
from pcda.models.encoders.pointnet import PointNet
from pcda.models.encoders.pointnext import PointNeXt
from pcda.models.encoders.view_dgcnn import ViewDGCNN

__all__ = [
    "DGCNN",
    "Encoder",
    "EncoderOutput",
    "Features",
    "PointNeXt",
    "PointNet",
    "PointTransformer",
    "SampledFeatures",
    "ViewDGCNN",
    "check_encoder",
]
