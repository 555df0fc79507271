"""The patch-based Transformer of Point-BERT (Yu et al., 2022) and Point-MAE (Pang et al., 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcda import ops
from pcda.errors import require
from pcda.models.encoders.base import Encoder, SampledFeatures
from pcda.models.encoders.sampling import sample_center_indices
from pcda.models.layers import Linear, LinearBNAct
from pcda.registry import MODELS

MLP_RATIO = 4  # the ratio of a block's hidden width to the token width
CLASS_TOKEN_STD = 0.02


class PatchEmbedding(nn.Module):
    """Two PointNets that map a patch to a token. The second also receives the first's maximum.

    Args:
        in_features: Input width.
        widths: The hidden width and the output width of the first PointNet.
        out_features: Token width.
    """

    def __init__(self, in_features: int, widths: Sequence[int], out_features: int) -> None:
        super().__init__()
        hidden_width, width = widths
        self.first = nn.Sequential(
            LinearBNAct(in_features, hidden_width, 0.0), Linear(hidden_width, width)
        )
        self.second = nn.Sequential(
            LinearBNAct(2 * width, 2 * width, 0.0), Linear(2 * width, out_features)
        )

    def forward(self, patches: Tensor) -> Tensor:
        """Map `patches` `[B, M, k, in_features]` to tokens `[B, M, out_features]`."""
        x = self.first(patches)
        return self.second(torch.cat([x.amax(2, keepdim=True).expand_as(x), x], 3)).amax(2)


class TransformerBlock(nn.Module):
    """Multi-head self-attention and an MLP, each with pre-normalization and a residual connection.

    Args:
        width: Token width.
        head_count: The number of attention heads.
        drop_path: The probability that a cloud skips a residual branch in training.
    """

    def __init__(self, width: int, head_count: int, drop_path: float) -> None:
        super().__init__()
        self.head_count, self.drop_path = head_count, drop_path
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = Linear(width, 3 * width, bias=False)
        self.projection = Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            Linear(width, MLP_RATIO * width),
            nn.GELU(),
            Linear(MLP_RATIO * width, width),
        )

    def _compute_attention(self, x: Tensor) -> Tensor:
        # torch's fused attention has no second derivative, which MetaSets needs.
        projected = self.query_key_value(x).unflatten(2, (3, self.head_count, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        weights = (query @ key.mT * query.shape[3] ** -0.5).softmax(3)
        return self.projection((weights @ value).transpose(1, 2).flatten(2))

    def _apply_drop_path(self, x: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return x
        return x * functional.dropout(x.new_ones(x.shape[0], 1, 1), self.drop_path)

    def forward(self, x: Tensor) -> Tensor:
        """Map tokens `[B, M, width]` to `[B, M, width]`."""
        x = x + self._apply_drop_path(self._compute_attention(self.attention_norm(x)))
        return x + self._apply_drop_path(self.mlp(x))


@MODELS.register_module()
class PointTransformer(Encoder):
    """A standard Transformer whose tokens are local patches around a farthest point sample.

    The global features concatenate the class token and the maximum over the patch tokens. The
    point features concatenate each point's input and the interpolated patch tokens.

    Args:
        width: Token width. `global_width` is twice this.
        depth: The number of Transformer blocks.
        num_heads: The number of attention heads, which must divide `width`.
        num_patches: The number of patches, limited to the number of points.
        patch_size: The number of nearest points in a patch, limited to the number of points.
        patch_widths: The hidden width and the output width of the patch embedding's first PointNet.
            The position embedding has the same hidden width.
        drop_path: The stochastic depth rate of the last block. It rises linearly from 0.
        channels: The number of per-point input channels.
    """

    takes = ("channels",)
    needs_standardized_channels = True

    def __init__(
        self,
        width: int = 96,
        depth: int = 4,
        num_heads: int = 4,
        num_patches: int = 32,
        patch_size: int = 16,
        patch_widths: Sequence[int] = (32, 64),
        drop_path: float = 0.0,
        channels: int = 0,
    ) -> None:
        super().__init__()
        require(
            min(width, depth, num_heads, num_patches, patch_size) > 0,
            "PointTransformer needs positive options, not "
            f"{width=}, {depth=}, {num_heads=}, {num_patches=}, {patch_size=}.",
        )
        require(width % num_heads == 0, f"PointTransformer: {num_heads=} must divide {width=}.")
        require(
            len(patch_widths) == 2 and min(patch_widths) > 0,
            f"PointTransformer: patch_widths must be two positive widths, not {patch_widths}.",
        )
        require(
            0 <= drop_path < 1,
            f"PointTransformer: drop_path must be at least 0 and below 1, not {drop_path}.",
        )
        self.num_patches, self.patch_size = num_patches, patch_size
        self.global_width, self.point_width = 2 * width, 3 + channels + width
        self.patch_embedding = PatchEmbedding(3 + channels, patch_widths, width)
        self.position_embedding = nn.Sequential(
            Linear(3, patch_widths[0]), nn.GELU(), Linear(patch_widths[0], width)
        )
        self.class_token = nn.Parameter(CLASS_TOKEN_STD * torch.randn(1, 1, width))
        self.class_position = nn.Parameter(CLASS_TOKEN_STD * torch.randn(1, 1, width))
        self.blocks = nn.ModuleList(
            TransformerBlock(width, num_heads, drop_path * index / max(depth - 1, 1))
            for index in range(depth)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, points: Tensor, channels: Tensor | None = None) -> SampledFeatures:
        """Map `points` `[B, N, 3]` and optional `channels` `[B, N, C]` to `SampledFeatures`."""
        batch_size, point_count, _ = points.shape
        center_indices = sample_center_indices(points, min(self.num_patches, point_count))
        centers = ops.gather(points, center_indices)
        neighbors = ops.knn(centers, points, min(self.patch_size, point_count))
        patches, point_inputs = ops.gather(points, neighbors) - centers[:, :, None], points
        if channels is not None:
            patches = torch.cat([patches, ops.gather(channels, neighbors)], 3)
            point_inputs = torch.cat([points, channels], 2)
        x = torch.cat(
            [self.class_token.expand(batch_size, 1, -1), self.patch_embedding(patches)], 1
        )
        positions = torch.cat(
            [self.class_position.expand(batch_size, 1, -1), self.position_embedding(centers)], 1
        )
        for block in self.blocks:
            x = block(x + positions)
        x = self.norm(x)
        class_token, tokens = x[:, 0], x[:, 1:]
        global_features = torch.cat([class_token, tokens.amax(1)], 1)
        return SampledFeatures(global_features, points, [(points, point_inputs), (centers, tokens)])
