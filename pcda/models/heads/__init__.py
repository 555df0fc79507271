"""Heads, which map encoder features to per-cloud or per-point outputs."""

from pcda.models.heads.global_head import GlobalHead
from pcda.models.heads.point_head import PointHead

__all__ = ["GlobalHead", "PointHead"]
