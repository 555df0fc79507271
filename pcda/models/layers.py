"""Layers that encoders and heads share. Features are channels-last: `[..., C]`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from pcda import ops
from pcda.errors import require


class Linear(nn.Linear):
    """`nn.Linear` on `ops.linear`, whose output stays float32 under autocast."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `[..., in_features]` to `[..., out_features]`."""
        return ops.linear(x, self.weight, self.bias)


class LinearBNAct(nn.Module):
    """A linear layer, batch norm and LeakyReLU, applied to the last dimension.

    Args:
        in_features: Input width.
        out_features: Output width.
        slope: Negative slope of the LeakyReLU.
    """

    def __init__(self, in_features: int, out_features: int, slope: float) -> None:
        super().__init__()
        require(out_features > 0, f"A layer's width must be positive, not {out_features}.")
        self.linear = nn.Linear(in_features, out_features, bias=False)
        self.norm = nn.BatchNorm1d(out_features)
        self.slope = float(slope)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[..., in_features]` to `[..., out_features]`."""
        return self.apply_norm_and_activation(ops.linear(x, self.linear.weight))

    def get_op_arguments(self) -> ops.Layer:
        """Return the weight, norm and slope in the form that the fused operators accept."""
        return ops.Layer(self.linear.weight, self.norm, self.slope)

    def apply_norm_and_activation(self, y: Tensor) -> Tensor:
        """Apply batch norm and LeakyReLU to the linear layer's output `[..., out_features]`."""
        return functional.leaky_relu_(self.norm(y.flatten(0, -2)), self.slope).view(y.shape)


class LinearBNActMaxPool(LinearBNAct):
    """`LinearBNAct` followed by max pooling over the second-to-last dimension."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `[..., N, in_features]` to `[..., out_features]`."""
        return ops.apply_linear_max(x, self.get_op_arguments())


def build_mlp(widths: Sequence[int], slope: float) -> nn.Sequential:
    """Build a sequence of `LinearBNAct` layers.

    Args:
        widths: The input width, followed by the output width of each layer.
        slope: Negative slope of the LeakyReLUs.

    Returns:
        A module that maps `[..., widths[0]]` to `[..., widths[-1]]`.
    """
    return nn.Sequential(
        *(LinearBNAct(in_width, out_width, slope) for in_width, out_width in pairwise(widths))
    )


def build_dropout(probability: float) -> nn.Dropout:
    """Return a dropout layer, after checking that `probability` is in [0, 1)."""
    require(0 <= probability < 1, f"dropout must be at least 0 and below 1, not {probability}.")
    return nn.Dropout(probability)


class EdgeConv(nn.Module):
    """An MLP on `[xj - xi, xi]` for the k nearest neighbors xj of each xi, max-pooled over j.

    Args:
        in_features: Input width.
        widths: Output width of each layer of the MLP.
        k: The number of neighbors, including the point itself.
        slope: Negative slope of the LeakyReLUs.
        search_width: The number of leading features that the kNN search uses; None means all.
    """

    def __init__(
        self,
        in_features: int,
        widths: Sequence[int],
        k: int,
        slope: float,
        search_width: int | None = None,
    ) -> None:
        super().__init__()
        require(0 < k < 2**15, f"k must be from 1 to {2**15 - 1}, not {k}.")
        self.k, self.search_width = k, search_width
        self.first = LinearBNAct(2 * in_features, widths[0], slope)
        self.rest: Any = build_mlp(widths[:-1], slope)
        if len(widths) > 1:
            self.rest.append(LinearBNActMaxPool(widths[-2], widths[-1], slope))

    def build_graph(self, x: Tensor) -> Tensor:
        """Return the neighbor indices `[B, N, min(k, N)]` for features `x` `[B, N, C]`."""
        search_features = x.detach()[..., : self.search_width]
        return ops.knn(search_features, search_features, min(self.k, x.shape[1]))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[B, N, in_features]` to `[B, N, widths[-1]]`."""
        graph, first = self.build_graph(x), self.first.get_op_arguments()
        if not self.rest:
            return ops.apply_edge_conv(x, graph, first)
        if len(self.rest) == 1:
            return ops.apply_edge_linear_max(x, graph, first, self.rest[0].get_op_arguments())
        return self.rest(ops.compute_edge_features(x, graph, first))
