"""PointNeXt (Qian et al., 2022)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pcda import ops
from pcda.errors import require
from pcda.models.encoders.base import Encoder, SampledFeatures
from pcda.models.encoders.sampling import sample_center_indices
from pcda.models.layers import Linear, LinearBNAct, LinearBNActMaxPool
from pcda.registry import MODELS

RELU_SLOPE, IDENTITY_SLOPE = 0.0, 1.0
EXPANSION = 4  # the ratio of an inverted bottleneck's hidden width to its input width


class BallGrouping(LinearBNAct):
    """A layer on `[xj, (pj - pi) / radius]` for the neighbors j of each center i.

    Args:
        in_features: Width of the point features.
        out_features: Output width.
        k: The maximum number of neighbors. The nearest ones are used.
        radius: The maximum distance of a neighbor.
    """

    def __init__(self, in_features: int, out_features: int, k: int, radius: float) -> None:
        super().__init__(in_features + 3, out_features, RELU_SLOPE)
        self.k, self.radius = k, radius

    def compute_edge_features(self, points: Tensor, x: Tensor, center_indices: Tensor) -> Tensor:
        """Apply the layer to each center's neighbors.

        Args:
            points: Coordinates, shape `[B, N, 3]`.
            x: Point features, shape `[B, N, in_features]`.
            center_indices: Indices into `points`, shape `[B, M]`.

        Returns:
            Edge features, shape `[B, M, min(k, N), out_features]`.
        """
        centers = ops.gather(points, center_indices)
        neighbors = ops.knn(centers, points, min(self.k, points.shape[1]))
        offsets = (ops.gather(points, neighbors) - centers[:, :, None]) / self.radius
        # The center replaces each neighbor outside the ball, which does not change the maximum.
        in_ball = offsets.square().sum(3) <= 1
        neighbors = torch.where(in_ball, neighbors, center_indices[:, :, None])
        # The features are projected once per point instead of once per edge.
        feature_weight, offset_weight = self.linear.weight.split([x.shape[2], 3], 1)
        feature_term = ops.gather(ops.linear(x, feature_weight), neighbors)
        offset_term = ops.linear(offsets * in_ball[..., None], offset_weight)
        return self.apply_norm_and_activation(feature_term + offset_term)


class SetAbstraction(nn.Module):
    """Downsampling, a two-layer MLP on each neighborhood, max pooling and a residual connection.

    Args:
        in_features: Input width.
        out_features: Output width.
        k: The maximum number of neighbors.
        radius: The maximum distance of a neighbor.
        stride: The factor by which the point count is reduced.
    """

    def __init__(
        self, in_features: int, out_features: int, k: int, radius: float, stride: int
    ) -> None:
        super().__init__()
        self.stride, hidden_width = stride, math.ceil(out_features / 2)
        self.grouping = BallGrouping(in_features, hidden_width, k, radius)
        self.pooling = LinearBNActMaxPool(hidden_width, out_features, IDENTITY_SLOPE)
        self.shortcut = Linear(in_features, out_features)

    def forward(self, points: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map `points` `[B, N, 3]` and `x` `[B, N, C]` to `[B, M, 3]` and `[B, M, D]`."""
        indices = sample_center_indices(points, math.ceil(points.shape[1] / self.stride))
        pooled = self.pooling(self.grouping.compute_edge_features(points, x, indices))
        return ops.gather(points, indices), (pooled + self.shortcut(ops.gather(x, indices))).relu()


class InvertedResidualBlock(nn.Module):
    """InvResMLP: one layer on each neighborhood, max pooling and an inverted bottleneck.

    Args:
        width: Input and output width.
        k: The maximum number of neighbors.
        radius: The maximum distance of a neighbor.
    """

    def __init__(self, width: int, k: int, radius: float) -> None:
        super().__init__()
        self.grouping = BallGrouping(width, width, k, radius)
        self.bottleneck = nn.Sequential(
            LinearBNAct(width, EXPANSION * width, RELU_SLOPE),
            LinearBNAct(EXPANSION * width, width, IDENTITY_SLOPE),
        )

    def forward(self, points: Tensor, x: Tensor) -> Tensor:
        """Map `points` `[B, N, 3]` and `x` `[B, N, width]` to `[B, N, width]`."""
        indices = torch.arange(points.shape[1], device=points.device).expand(points.shape[0], -1)
        pooled = self.grouping.compute_edge_features(points, x, indices).amax(2)
        return (x + self.bottleneck(pooled)).relu()


@MODELS.register_module()
class PointNeXt(Encoder):
    """A linear input layer, set abstraction stages that downsample, and global max pooling.

    The point features concatenate the outputs of the input layer and of all stages.

    Args:
        widths: Width of the input layer, followed by the width of each stage.
        global_width: Width of the two layers that are max-pooled over the last stage's points.
        k: The maximum number of neighbors of a point.
        radius: The ball query radius of the first stage, in cloud radii.
        radius_scaling: The factor by which the radius grows after each downsampling.
        stride: The factor by which each stage reduces the point count.
        blocks: The number of InvResMLP blocks in each stage. By default there are none, as in
            PointNeXt-S.
        channels: The number of per-point input channels.
    """

    takes = ("channels",)
    needs_standardized_channels = True

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 128, 256),
        global_width: int = 256,
        k: int = 16,
        radius: float = 0.3,
        radius_scaling: float = 1.5,
        stride: int = 2,
        blocks: Sequence[int] | None = None,
        channels: int = 0,
    ) -> None:
        super().__init__()
        require(
            len(widths) >= 2 and min(widths) > 0,
            f"PointNeXt: widths must have at least two entries, all positive, not {widths}.",
        )
        require(
            min(k, radius, radius_scaling, stride) > 0,
            f"PointNeXt needs positive options, not {k=}, {radius=}, {radius_scaling=}, {stride=}.",
        )
        stage_count = len(widths) - 1
        block_counts = [0] * stage_count if blocks is None else blocks
        require(
            len(block_counts) == stage_count and min(block_counts) >= 0,
            f"PointNeXt: blocks must have a count of at least 0 for each of the {stage_count} "
            f"stages, not {blocks}.",
        )
        self.global_width, self.point_width = global_width, sum(widths)
        self.input_layer = Linear(3 + channels, widths[0])
        self.abstractions, stage_blocks = nn.ModuleList(), []
        for (in_width, width), block_count in zip(pairwise(widths), block_counts, strict=True):
            self.abstractions.append(SetAbstraction(in_width, width, k, radius, stride))
            radius *= radius_scaling
            stage_blocks.append(
                [InvertedResidualBlock(width, k, radius) for _ in range(block_count)]
            )
        self.blocks: Any = nn.ModuleList(map(nn.ModuleList, stage_blocks))
        self.global_layers = nn.Sequential(
            LinearBNAct(widths[-1] + 3, global_width, RELU_SLOPE),
            LinearBNActMaxPool(global_width, global_width, RELU_SLOPE),
        )

    def forward(self, points: Tensor, channels: Tensor | None = None) -> SampledFeatures:
        """Map `points` `[B, N, 3]` and optional `channels` `[B, N, C]` to `SampledFeatures`."""
        x = self.input_layer(points if channels is None else torch.cat([points, channels], 2))
        coordinates, levels = points, [(points, x)]
        for abstraction, blocks in zip(self.abstractions, self.blocks, strict=True):
            coordinates, x = abstraction(coordinates, x)
            for block in blocks:
                x = block(coordinates, x)
            levels.append((coordinates, x))
        return SampledFeatures(self.global_layers(torch.cat([x, coordinates], 2)), points, levels)
