"""The spatial transformer (T-Net) of PointNet and DGCNN."""

import torch
from torch import Tensor, nn

from pcda.models.layers import LinearBNActMaxPool, build_mlp
from pcda.ops.products import matmul_fp32


class TNet(nn.Module):
    """Multiplies each point's features by a matrix that is predicted from the entire cloud.

    Args:
        local: A module that maps `[B, N, width]` to `[B, N, 128]`.
        width: Width of the transformed features.
        slope: Negative slope of the LeakyReLUs.
    """

    def __init__(self, local: nn.Module, width: int, slope: float) -> None:
        super().__init__()
        self.local = local
        self.wide = LinearBNActMaxPool(128, 1024, slope)
        self.hidden = build_mlp([1024, 512, 256], slope)
        self.matrix = nn.Linear(256, width * width)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[B, N, width]` to transformed features of the same shape."""
        width = x.shape[2]
        residual = self.matrix(self.hidden(self.wide(self.local(x)))).view(-1, width, width)
        matrix = residual.to(x.dtype) + torch.eye(width, dtype=x.dtype, device=x.device)
        return matmul_fp32(x, matrix.mT)
