"""DGCNN with additional per-point inputs for single views of rigid objects."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcda.geometry.view_normals import estimate_view_normals
from pcda.models.encoders.base import EncoderOutput, add_global_features
from pcda.models.encoders.dgcnn import DGCNN
from pcda.models.size import SizeEmbedding
from pcda.registry import MODELS

DESCRIPTOR_COUNT = 5
MIN_RADIUS = 0.08  # in cloud radii; it is added to a distance before the logarithm is taken


@MODELS.register_module()
class ViewDGCNN(DGCNN):
    """A DGCNN whose first layer also receives metric distances and local surface descriptors.

    The principal axes of a partial view often swap or change sign. Four of the five descriptors do
    not depend on them: the logarithms of the cloud's metric radius and of the point's metric
    distance from the center, the distance of the tangent plane from the center, and the deviation
    from that plane. The fifth is the normal's absolute z component.

    Args:
        widths: The output width of each EdgeConv.
        global_width: Width of the layer that is max-pooled over the cloud.
        k: The number of neighbors per point, for the graphs and for the normals.
        channels: The number of per-point input channels.
        size: Whether the encoder receives the metric size.
        stride: The factor by which the point count is reduced after the first EdgeConv.
    """

    takes = ("channels", "size")

    def __init__(
        self,
        widths: Sequence[int] = (32, 64),
        global_width: int = 384,
        k: int = 10,
        channels: int = 0,
        size: bool = False,
        stride: int = 1,
    ) -> None:
        channel_count = channels + DESCRIPTOR_COUNT
        super().__init__(widths, global_width, k, False, channels=channel_count, stride=stride)
        self.k = k
        self.descriptor_norm = nn.BatchNorm1d(DESCRIPTOR_COUNT)
        self.size_embedding = SizeEmbedding(global_width) if size else None

    def forward(
        self, points: Tensor, channels: Tensor | None = None, size: Tensor | None = None
    ) -> EncoderOutput:
        """Map `points` `[B, N, 3]`, `channels` `[B, N, C]` and `size` `[B]` to features."""
        scale = torch.ones_like(points[:, 0, 0]) if size is None else size
        descriptors = self._compute_descriptors(points.detach(), scale)
        descriptors = self.descriptor_norm(descriptors.flatten(0, 1)).view(descriptors.shape)
        inputs = descriptors if channels is None else torch.cat([descriptors, channels], 2)
        features = super().forward(points, inputs)
        if self.size_embedding is None:
            return features
        return add_global_features(features, self.size_embedding(points, scale))

    def _compute_descriptors(self, points: Tensor, size: Tensor) -> Tensor:
        centered = points - points.mean(1, keepdim=True)
        normals, deviations = estimate_view_normals(centered, self.k)
        log_size = size.log()[:, None].expand_as(deviations)
        log_radii = (centered.norm(dim=2) + MIN_RADIUS).log() + log_size
        heights = (normals * centered).sum(2)
        return torch.stack([log_size, log_radii, heights, deviations, normals[..., 2].abs()], 2)
