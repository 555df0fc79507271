"""Max pooling of linear outputs, with the mean and variance that batch norm needs.

The unpooled outputs are computed one tile at a time and recomputed in the backward pass, so they
are never stored in full.
"""

from typing import Any

import torch
from torch import Tensor

from pcda.ops import library
from pcda.ops.moments import estimate_mean, merge_moments
from pcda.ops.neighbors import gather
from pcda.ops.products import (
    autocast,
    cast_operand,
    is_bf16_enabled,
    is_exporting,
    linear,
    sum_outer_products,
)
from pcda.ops.tiles import map_tiles


class EdgeMaxPool(torch.autograd.Function):
    """The autograd function of `pool_edges`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight_a: Tensor, weight_b: Tensor, graph: Tensor, with_moments: bool
    ) -> Any:
        def process_tile(tile: slice) -> Any:
            rows = cast_operand(x[tile])
            a, b = linear(rows, weight_a), linear(rows, weight_b)
            return library.compute_edge_max(a, b, graph[tile], with_moments)

        elements_per_item = x.shape[1] * len(weight_a) * 4
        max_values, argmax, mean, variance = map_tiles(
            process_tile, x, elements_per_item, concat_count=2, reduce=merge_moments
        )
        ctx.with_moments, ctx.use_bf16 = with_moments, is_bf16_enabled(x)
        ctx.save_for_backward(x, weight_a, weight_b, graph, argmax, mean)
        return max_values, mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_mean: Tensor, grad_variance: Tensor) -> Any:
        x, weight_a, weight_b, graph, argmax, mean = ctx.saved_tensors
        needs_grad_x = ctx.needs_input_grad[0]  # The first layer's input is data.
        if ctx.with_moments:
            edge_count = graph.numel()
            moment_terms = [mean, grad_mean / edge_count, grad_variance * (2 / edge_count)]
        else:
            moment_terms = [x.new_zeros(len(weight_a))] * 3

        def process_tile(tile: slice) -> Any:
            rows = cast_operand(x[tile])
            a, b = linear(rows, weight_a), linear(rows, weight_b)
            grads = library.compute_edge_max_backward(
                a, b, graph[tile], argmax[tile], grad[tile], moment_terms
            )
            grad_a, grad_b = map(cast_operand, grads)
            weight_grads = sum_outer_products(grad_a, rows), sum_outer_products(grad_b, rows)
            if not needs_grad_x:
                return weight_grads
            return linear(grad_a, weight_a.T) + linear(grad_b, weight_b.T), *weight_grads

        elements_per_item = x.shape[1] * len(weight_a) * 4
        with autocast(x, ctx.use_bf16):
            results = map_tiles(process_tile, x, elements_per_item, concat_count=int(needs_grad_x))
        return results[0] if needs_grad_x else None, *results[-2:], None, None


def _build_groups(tile: slice, x: Tensor, b: Tensor | None, graph: Any, slope: float) -> Tensor:
    if b is None:
        return x[tile]
    return library.expand_edges(x[tile], b[tile], graph[tile], slope).flatten(0, 1)


class GroupMaxPool(torch.autograd.Function):
    """The autograd function of `pool_groups`.

    The gradient of the moments is linear in the input rows, so the backward pass needs only
    `[C, C]` products instead of the `[G, n, D]` output.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, with_moments: bool,
        b: Tensor | None, graph: Any, slope: float,
    ) -> Any:  # fmt: skip
        row_count = x.shape[0] * x.shape[1] if b is None else graph.numel()
        shape = (-1, len(weight)) if b is None else (-1, x.shape[1], len(weight))
        use_bf16 = is_bf16_enabled(x)
        centers: list[Tensor] = []  # the first tile's center is used for all tiles

        def process_tile(tile: slice) -> Any:
            rows = _build_groups(tile, x, b, graph, slope)
            if with_moments and not centers:
                centers.append(estimate_mean(rows))
            max_values, argmax, *moments = library.compute_linear_max(
                rows, weight, with_moments, use_bf16
            )
            return max_values.view(shape), argmax.view(shape), *moments

        elements_per_item = row_count // len(x) * x.shape[2]
        max_values, argmax, mean, variance = map_tiles(
            process_tile, x, elements_per_item, concat_count=2, reduce=merge_moments
        )
        ctx.row_count, ctx.slope, ctx.use_bf16 = row_count, slope, use_bf16
        ctx.save_for_backward(x, weight, b, graph, argmax, centers[0] if centers else None, mean)
        return max_values, mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_mean: Tensor, grad_variance: Tensor) -> Any:
        x, weight, b, graph, argmax, center, mean = ctx.saved_tensors
        if center is not None:
            # The moments add `scaled_weight @ (row - center) + offset` to each output's gradient.
            with autocast(x, use_bf16=False):
                gain = grad_variance * (2 / ctx.row_count)
                center_error = mean.addmv(weight, center, beta=-1)
                offset = (grad_mean / ctx.row_count).addcmul(gain, center_error)
                scaled_weight = weight * gain[:, None]
                row_weight, row_bias = weight.T @ scaled_weight, offset @ weight

        def process_tile(tile: slice) -> Any:
            rows, sums = _build_groups(tile, x, b, graph, ctx.slope), []
            if center is None:
                grad_rows = rows.new_zeros(rows.shape)
            else:
                centered = rows - center
                operand = cast_operand(centered)
                sums = [sum_outer_products(operand, operand), centered.sum((0, 1))]
                grad_rows = linear(operand, row_weight, row_bias)
            grad_weight = library.compute_linear_max_backward(
                rows, weight, argmax[tile].flatten(0, -2), grad[tile].flatten(0, -2), grad_rows
            )
            if b is None:
                return grad_rows, grad_weight, *sums
            grad_edges = grad_rows.view(-1, *graph.shape[1:], x.shape[2])
            grad_x, grad_b = library.expand_edges_backward(
                x[tile], b[tile], graph[tile], ctx.slope, grad_edges
            )
            return grad_x, grad_b, grad_weight, *sums

        concat_count = 1 if b is None else 2
        elements_per_item = ctx.row_count // len(x) * x.shape[2]
        with autocast(x, ctx.use_bf16):
            results = map_tiles(process_tile, x, elements_per_item, concat_count)
        grad_x, grad_b = results[0], None if b is None else results[1]
        grad_weight, *sums = results[concat_count:]
        if center is not None:
            scatter_matrix, centered_sum = sums
            with autocast(x, use_bf16=False):
                grad_weight = grad_weight.addmm(scaled_weight, scatter_matrix)
                grad_weight = grad_weight.addr(offset, centered_sum).addr(grad_mean, center)
        return grad_x, grad_weight, None, grad_b, None, None


def pool_edges(
    x: Tensor, weight_a: Tensor, weight_b: Tensor, graph: Tensor, with_moments: bool
) -> Any:
    """Max-pool `weight_a @ x[neighbor] + weight_b @ x[point]` over each point's neighbors.

    Args:
        x: Point features, shape `[B, N, C]`.
        weight_a: The neighbor's weight, shape `[D, C]`.
        weight_b: The point's weight, shape `[D, C]`.
        graph: Neighbor indices, shape `[B, N, k]`.
        with_moments: Whether to compute the mean and variance. If false, they are undefined.

    Returns:
        The maxima, shape `[B, N, D]`, and the mean and variance over all edges, each `[D]`.
    """
    if is_exporting():  # tiling requires a static batch size
        return gather(linear(x, weight_a), graph).amax(2) + linear(x, weight_b), None, None
    return EdgeMaxPool.apply(x, weight_a, weight_b, graph, with_moments)


def pool_groups(
    x: Tensor, weight: Tensor, with_moments: bool, b: Tensor | None, graph: Any, slope: float
) -> Any:
    """Max-pool `rows @ weight.T` over each group of rows.

    Args:
        x: The groups, shape `[G, n, C]`, or with `b` the neighbor terms, shape `[B, N, C]`.
        weight: The linear weight, shape `[D, C]`.
        with_moments: Whether to compute the mean and variance. If false, they are undefined.
        b: Optional point terms, shape `[B, N, C]`. If given, each point has one group, whose rows
            are its edges `leaky_relu(x[neighbor] + b[point], slope)`.
        graph: Neighbor indices, shape `[B, N, k]`. It is used only with `b`.
        slope: The negative slope of LeakyReLU. It is used only with `b`.

    Returns:
        The maxima, shape `[G, D]` or `[B, N, D]`, and the mean and variance over all rows, each
        `[D]`.
    """
    if is_exporting():  # tiling requires a static batch size
        rows = x if b is None else library.expand_edges(x, b, graph, slope)
        return linear(rows, weight).amax(-2), None, None
    return GroupMaxPool.apply(x, weight, with_moments, b, graph, slope)
