"""Fused linear, batch norm, LeakyReLU and max pooling layers.

Batch norm and LeakyReLU are monotonic in each channel, so pooling can precede them, and the
unpooled activations are never stored. A channel with a negative batch norm scale is decreasing, so
its weight row is negated, which converts the minimum to a maximum. Outputs, gradients and running
statistics equal those of the unfused layers.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pcda.ops.activations import AffineLeakyReLU, EdgeLeakyReLU
from pcda.ops.pooling import pool_edges, pool_groups
from pcda.ops.products import linear


class Layer(NamedTuple):
    """The parameters of `leaky_relu(norm(x @ weight.T), slope)`.

    Attributes:
        weight: The linear weight, shape `[D, C]`.
        norm: The batch norm over the `D` output channels.
        slope: The negative slope of LeakyReLU.
    """

    weight: Tensor
    norm: nn.BatchNorm1d
    slope: float


def _get_scale_signs(norm: nn.BatchNorm1d) -> Tensor:
    return (norm.weight.detach() + 1e-30).sign()  # a scale of zero counts as positive


def _compute_affine_parameters(
    norm: nn.BatchNorm1d, signs: Tensor | None, mean: Any, variance: Any, row_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the center, scale and shift of `norm` for inputs that were multiplied by `signs`.

    In training mode, use `mean` and `variance`, and update the running statistics.
    """
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None and norm.momentum is not None

    def apply_signs(values: Tensor) -> Tensor:
        return values if signs is None else values * signs

    if not norm.training:
        mean, variance = apply_signs(norm.running_mean), norm.running_var
    else:
        with torch.no_grad():
            if norm.momentum:
                moments = apply_signs(mean), variance * (row_count / max(row_count - 1, 1))
                torch._foreach_lerp_((norm.running_mean, norm.running_var), moments, norm.momentum)
            norm.num_batches_tracked.add_(1)
    return mean, apply_signs(norm.weight) * (variance + norm.eps).rsqrt(), norm.bias


def split_edge_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Split an EdgeConv weight, so that products are computed per point instead of per edge.

    Args:
        weight: The weight `W` that multiplies `[x_j - x_i, x_i]`, shape `[D, 2 * C]`.

    Returns:
        `weight_a` and `weight_b`, each of shape `[D, C]`, such that
        `W [x_j - x_i, x_i] = weight_a x_j + weight_b x_i`.
    """
    difference_weight, point_weight = weight.chunk(2, 1)
    return difference_weight, point_weight - difference_weight


def _compute_normalized_terms(x: Tensor, graph: Tensor, layer: Layer) -> tuple[Tensor, Tensor]:
    """Return `a` and `b` such that `norm(W [x_j - x_i, x_i]) = a[j] + b[i]`."""
    (weight, norm, _), mean, variance = layer, None, None
    weight_a, weight_b = split_edge_weight(weight)
    if norm.training:
        _, mean, variance = pool_edges(x, weight_a, weight_b, graph, True)
    center, scale, shift = _compute_affine_parameters(norm, None, mean, variance, graph.numel())
    return linear(x, weight_a) * scale, torch.addcmul(shift, linear(x, weight_b) - center, scale)


def _apply_pooled_layer(x: Tensor, layer: Layer, row_count: int, *edge_args: Any) -> Tensor:
    signs, norm = _get_scale_signs(layer.norm), layer.norm
    signed_weight = layer.weight * signs[:, None]
    max_values, mean, variance = pool_groups(x, signed_weight, norm.training, *edge_args)
    affine = _compute_affine_parameters(norm, signs, mean, variance, row_count)
    return AffineLeakyReLU.apply(max_values, *affine, layer.slope)


def apply_linear_max(x: Tensor, layer: Layer) -> Tensor:
    """Apply a layer to each row, and max-pool over the rows.

    Args:
        x: Features, shape `[..., n, C]`.
        layer: A layer with a weight of shape `[D, C]`.

    Returns:
        The maximum over the `n` rows, shape `[..., D]`.
    """
    groups = x.flatten(0, -3)
    pooled = _apply_pooled_layer(groups, layer, x.numel() // x.shape[-1], None, None, 0.0)
    return pooled.view(*x.shape[:-2], len(layer.weight))


def compute_edge_features(x: Tensor, graph: Tensor, layer: Layer) -> Tensor:
    """Apply a layer to the feature `[x_j - x_i, x_i]` of each edge.

    Args:
        x: Point features, shape `[B, N, C]`.
        graph: Neighbor indices, shape `[B, N, k]`.
        layer: A layer with a weight of shape `[D, 2 * C]`.

    Returns:
        Edge features, shape `[B, N, k, D]`.
    """
    return EdgeLeakyReLU.apply(*_compute_normalized_terms(x, graph, layer), graph, layer.slope)


def apply_edge_conv(x: Tensor, graph: Tensor, layer: Layer) -> Tensor:
    """Apply EdgeConv, which is `compute_edge_features` followed by max pooling over neighbors.

    Args:
        x: Point features, shape `[B, N, C]`.
        graph: Neighbor indices, shape `[B, N, k]`.
        layer: A layer with a weight of shape `[D, 2 * C]`.

    Returns:
        Point features, shape `[B, N, D]`.
    """
    signs, norm = _get_scale_signs(layer.norm), layer.norm
    weight_a, weight_b = split_edge_weight(layer.weight * signs[:, None])
    max_values, mean, variance = pool_edges(x, weight_a, weight_b, graph, norm.training)
    affine = _compute_affine_parameters(norm, signs, mean, variance, graph.numel())
    return AffineLeakyReLU.apply(max_values, *affine, layer.slope)


def apply_edge_linear_max(x: Tensor, graph: Tensor, first: Layer, second: Layer) -> Tensor:
    """Compute `apply_linear_max` of `compute_edge_features`, without storing the edges.

    Args:
        x: Point features, shape `[B, N, C]`.
        graph: Neighbor indices, shape `[B, N, k]`.
        first: A layer with a weight of shape `[H, 2 * C]`.
        second: A layer with a weight of shape `[D, H]`.

    Returns:
        Point features, shape `[B, N, D]`.
    """
    a, b = _compute_normalized_terms(x, graph, first)
    return _apply_pooled_layer(a, second, graph.numel(), b, graph, first.slope)
