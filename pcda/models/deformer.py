"""The transformation network of the learnable self-supervised task."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pcda import ops
from pcda.errors import require
from pcda.models.layers import LinearBNAct


class Deformer(nn.Module):
    """A shared MLP with skip connections that predicts a bounded offset per point (Equation 4).

    Args:
        widths: Widths of the expanding layers. The contracting layers mirror them.
        shift: Upper bound on the length of an offset.
    """

    def __init__(self, widths: Sequence[int], shift: float) -> None:
        super().__init__()
        require(widths, f"The transformation network's widths must not be empty, got {widths}.")
        require(shift > 0, f"shift must be positive, not {shift}.")
        self.shift = shift
        self.up = nn.ModuleList(LinearBNAct(a, b, 0) for a, b in pairwise([3, *widths]))
        self.down = nn.ModuleList(LinearBNAct(a + b, b, 0) for a, b in pairwise(widths[::-1]))
        self.out = nn.Linear(widths[0], 3)

    def forward(self, points: Tensor) -> Tensor:
        """Map `points` `[B, N, 3]` to displaced points `[B, N, 3]`."""
        x, skips = points, []
        for layer in self.up:
            x = layer(x)
            skips.append(x)
        for layer, skip in zip(self.down, reversed(skips[:-1]), strict=True):
            x = layer(torch.cat([x, skip], 2))
        offsets = ops.linear(x, self.out.weight, self.out.bias)
        # With unbounded offsets, Equation 3 would have no minimum.
        return points + self.shift * offsets * (1 + offsets.square().sum(2, keepdim=True)).rsqrt()
