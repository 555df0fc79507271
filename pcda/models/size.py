"""Features that encode an object's metric size."""

import torch
from torch import Tensor, nn

from pcda import ops

MIN_EXTENT = 0.02  # in cloud radii; smaller extents are dominated by sensor noise
EXTENT_COUNT = 4


def compute_log_extents(points: Tensor, size: Tensor) -> Tensor:
    """Compute logarithmic extents that are invariant to yaw.

    Args:
        points: Normalized coordinates, shape `[B, N, 3]`.
        size: Meters per unit of `points`, shape `[B]` or `[1]`.

    Returns:
        Shape `[B, 4]`: the logarithms of the height, of the standard deviation along z, and of the
        standard deviations along the two horizontal principal axes, all in meters.
    """
    x, y, z = (points - points.mean(1, keepdim=True)).unbind(2)
    xx, yy, xy = (x * x).mean(1), (y * y).mean(1), (x * y).mean(1)
    # The horizontal covariance has the eigenvalues half_trace +/- half_gap.
    half_trace = (xx + yy) / 2
    half_gap = (((xx - yy) / 2).square() + xy.square() + 1e-12).sqrt()
    height = z.amax(1) - z.amin(1)
    squared_extents = torch.stack(
        [height.square(), (z * z).mean(1), half_trace + half_gap, half_trace - half_gap], 1
    )
    return (squared_extents + MIN_EXTENT**2).log() / 2 + size.log()[:, None]


class SizeEmbedding(nn.Module):
    """An MLP from log extents to an embedding that is added to the global features.

    The output layer is initialized to zero, so adding it does not perturb a pretrained encoder.

    Args:
        width: Width of the embedding.
        hidden_width: Width of the hidden layer.
    """

    def __init__(self, width: int, hidden_width: int = 64) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(EXTENT_COUNT, affine=False)
        self.hidden = nn.Linear(EXTENT_COUNT, hidden_width)
        self.out = nn.Linear(hidden_width, width, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, points: Tensor, size: Tensor) -> Tensor:
        """Map `points` `[B, N, 3]` and `size` `[B]` to an embedding `[B, width]`."""
        extents = self.norm(compute_log_extents(points, size))
        x = ops.linear(extents, self.hidden.weight, self.hidden.bias)
        return ops.linear(x.relu(), self.out.weight)
