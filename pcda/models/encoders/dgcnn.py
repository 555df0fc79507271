"""DGCNN (Wang et al., 2019)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from pcda import ops
from pcda.errors import require
from pcda.models.encoders.base import EncoderOutput, SampledFeatures
from pcda.models.encoders.sampling import sample_center_indices
from pcda.models.encoders.stacked import StackedEncoder
from pcda.models.encoders.tnet import TNet
from pcda.models.layers import EdgeConv, LinearBNActMaxPool
from pcda.registry import MODELS

NEGATIVE_SLOPE = 0.2


@MODELS.register_module()
class DGCNN(StackedEncoder):
    """EdgeConv layers, each on a kNN graph that is recomputed from its input features.

    Args:
        widths: One entry per EdgeConv: its output width, or the widths of its MLP.
        global_width: Width of the layer that is max-pooled over the cloud.
        k: The number of neighbors per point, including the point itself.
        align: Whether a T-Net first transforms the coordinates.
        nodes: Options of PointDAN's `AdaptiveNodes`, which follow the second layer, or None.
        channels: The number of per-point input channels.
        stride: The factor by which farthest point sampling reduces the point count after the first
            EdgeConv. The later layers cost proportionally less. The paper's network has 1.
    """

    def __init__(
        self,
        widths: Sequence[int | Sequence[int]] = (64, 64, 128, 256),
        global_width: int = 1024,
        k: int = 20,
        align: bool = True,
        nodes: Mapping[str, Any] | None = None,
        channels: int = 0,
        stride: int = 1,
    ) -> None:
        super().__init__(global_width, channels)
        require(stride >= 1, f"DGCNN: stride must be at least 1, not {stride}.")
        require(stride == 1 or nodes is None, f"DGCNN: nodes need stride=1, not {stride}.")
        self.stride = stride
        mlp_widths = [[entry] if isinstance(entry, int) else entry for entry in widths]
        require(all(mlp_widths), f"DGCNN: no entry of widths may be empty, got {widths}.")
        self.align = None
        if align:
            self.align = TNet(EdgeConv(3, [64, 128], k, NEGATIVE_SLOPE), 3, NEGATIVE_SLOPE)

        def build_layer(index: int, input_width: int) -> EdgeConv:
            search_width = 3 if index == 0 else input_width  # the first graph ignores channels
            return EdgeConv(input_width, mlp_widths[index], k, NEGATIVE_SLOPE, search_width)

        self.build_layers(build_layer, [entry[-1] for entry in mlp_widths], nodes)
        self.wide = LinearBNActMaxPool(self.point_width, global_width, NEGATIVE_SLOPE)

    def pool_features(self, layer_outputs: list[Tensor], point_features: Tensor) -> Tensor:
        return self.wide(point_features)

    def forward(self, points: Tensor, channels: Tensor | None = None) -> EncoderOutput:
        """Map `points` `[B, N, 3]` and optional `channels` `[B, N, C]` to features."""
        if self.stride == 1:
            return super().forward(points, channels)
        dense_features = self.layers[0](self.build_input_features(points, channels))
        indices = sample_center_indices(points, math.ceil(points.shape[1] / self.stride))
        centers, layer_outputs = ops.gather(points, indices), [ops.gather(dense_features, indices)]
        for layer in self.layers[1:]:
            layer_outputs.append(layer(layer_outputs[-1]))
        levels = [(points, dense_features), *((centers, output) for output in layer_outputs[1:])]
        return SampledFeatures(self.wide(ops.concat_features(layer_outputs)), points, levels)
