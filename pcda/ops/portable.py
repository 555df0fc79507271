"""Reference implementations of the primitives, which are differentiable and run on any device.

The docstrings here also specify the Numba and Triton implementations. The value of an edge is
`a[neighbor] + b[point]`. On a GPU each torch call launches a kernel, so calls are minimized.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcda.ops.moments import create_empty_moments, merge_moments
from pcda.ops.products import (
    autocast,
    compute_product,
    is_exporting,
    sum_outer_products,
    suspend_tf32,
    upcast_to_fp32,
)
from pcda.ops.tiles import map_tiles, split_into_tiles

MaxPoolResult = tuple[Tensor, Tensor, Tensor, Tensor]  # max_values, argmax, mean and variance


def compute_knn_bias(references: Tensor) -> Tensor:
    """Compute `-|r|^2 / 2`. The reference `r` nearest to a query `q` maximizes `q . r + bias`.

    Args:
        references: Reference points, shape `[B, M, C]`.

    Returns:
        The bias, shape `[B, M]`.
    """
    return torch.linalg.vector_norm(references, dim=2).square() / -2


def search_in_tiles(
    search: Callable[[Tensor, Tensor, int], Tensor], queries: Tensor, references: Tensor, k: int
) -> Tensor:
    """Run a kNN search on tiles of the queries, which bounds the size of the score matrix.

    Args:
        search: A function with the signature of `knn`.
        queries: Query points, shape `[B, N, C]`.
        references: Candidate neighbors, shape `[B, M, C]`.
        k: The number of neighbors.

    Returns:
        Indices into `references`, shape `[B, N, k]`.
    """
    query_count, reference_count = queries.shape[1], references.shape[1]

    def process_tile(cloud_tile: slice) -> list[Tensor]:
        indices = [
            search(queries[cloud_tile, query_tile], references[cloud_tile], k)
            for query_tile in split_into_tiles(query_count, reference_count, queries.device)
        ]
        return [torch.cat(indices, 1) if len(indices) > 1 else indices[0]]

    with autocast(queries, use_bf16=False), suspend_tf32():
        return map_tiles(process_tile, queries, query_count * reference_count, concat_count=1)[0]


def _search_tile(queries: Tensor, references: Tensor, k: int) -> Tensor:
    squared_norms = references.square().sum(2)[:, None]  # one launch fewer than compute_knn_bias
    scores = torch.baddbmm(squared_norms, queries, references.mT, beta=-0.5)
    return scores.topk(k, sorted=False).indices


def knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Implement `pcda.ops.knn` with a matrix product and `topk`."""
    if is_exporting():  # tiling requires a static batch size
        return (queries @ references.mT + compute_knn_bias(references)[:, None]).topk(k).indices
    return search_in_tiles(_search_tile, queries, references, k)


def farthest_point_sample(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Implement `pcda.ops.farthest_point_sample` with one loop iteration per sample."""
    min_distances = points.new_full(points.shape[:2], torch.inf)
    indices = [start[:, None]]
    for _ in range(count - 1):
        last_point = points.take_along_dim(indices[-1][..., None], 1)
        distances = (points - last_point).square().sum(2)
        min_distances = min_distances.minimum(distances).scatter_(1, indices[-1], -1)
        indices.append(min_distances.argmax(1, keepdim=True))
    return torch.cat(indices, 1)


def apply_activation(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> Tensor:
    """Compute `leaky_relu((x - center) * scale + shift, slope)`.

    Args:
        x: Features, shape `[..., C]`.
        center: The batch norm mean, shape `[C]`.
        scale: The batch norm weight divided by the standard deviation, shape `[C]`.
        shift: The batch norm bias, shape `[C]`.
        slope: The negative slope of LeakyReLU.

    Returns:
        The activations, shape `[..., C]`.
    """
    return functional.leaky_relu_(torch.addcmul(shift, x - center, scale), slope)


def _compute_leaky_relu_grad(grad: Tensor, inputs: Tensor, slope: float) -> Tensor:
    return torch.ops.aten.leaky_relu_backward(grad, inputs, slope, False)


def apply_activation_backward(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Backpropagate through `apply_activation`.

    The leading arguments are those of the forward pass.

    Args:
        grad: The gradient of the output, shape `[..., C]`.

    Returns:
        The gradients of `x`, `scale` and `shift`.
    """
    centered, row_dims = x - center, list(range(x.ndim - 1))
    grad_affine = _compute_leaky_relu_grad(grad, torch.addcmul(shift, centered, scale), slope)
    return grad_affine * scale, (grad_affine * centered).sum(row_dims), grad_affine.sum(row_dims)


def _reduce_groups(
    y: Tensor, with_moments: bool, index_dtype: torch.dtype = torch.int32
) -> MaxPoolResult:
    """Max-pool `y` of shape `[G, n, C]` over dimension 1."""
    y = upcast_to_fp32(y)
    max_values, argmax = y.max(1)
    if with_moments:
        variance, mean = torch.var_mean(y, (0, 1), correction=0)
    else:
        variance, mean = create_empty_moments(y)
    return max_values, argmax.to(index_dtype), mean, variance


def reduce_products(
    reduce: Callable[[Tensor, bool], MaxPoolResult],
    x: Tensor,
    weight: Tensor,
    with_moments: bool,
    use_bf16: bool,
) -> MaxPoolResult:
    """Implement `compute_linear_max` by applying a reduction to each tile of `x @ weight.T`.

    Args:
        reduce: A function that max-pools a tile of shape `[G, n, D]`, given `with_moments`.
        x: Groups of rows, shape `[G, n, C]`.
        weight: The linear weight, shape `[D, C]`.
        with_moments: Whether to compute the mean and variance.
        use_bf16: Whether to compute the product in bfloat16.

    Returns:
        The result of `compute_linear_max`.
    """

    def process_tile(tile: slice) -> MaxPoolResult:
        return reduce(compute_product(x[tile], weight), with_moments)

    elements_per_group = x.shape[1] * len(weight)
    with autocast(x, use_bf16):
        return map_tiles(process_tile, x, elements_per_group, concat_count=2, reduce=merge_moments)


def compute_linear_max(
    x: Tensor, weight: Tensor, with_moments: bool, use_bf16: bool
) -> MaxPoolResult:
    """Max-pool `x @ weight.T` over each group of rows.

    Args:
        x: Groups of rows, shape `[G, n, C]`.
        weight: The linear weight, shape `[D, C]`.
        with_moments: Whether to compute the mean and variance. If false, they are empty.
        use_bf16: Whether to compute the product in bfloat16.

    Returns:
        The maxima and their int32 row indices, each of shape `[G, D]`, and the mean and variance
        over all rows, each of shape `[D]`.
    """
    return reduce_products(_reduce_groups, x, weight, with_moments, use_bf16)


def compute_linear_max_backward(
    x: Tensor, weight: Tensor, argmax: Tensor, grad: Tensor, grad_x: Tensor
) -> Tensor:
    """Backpropagate through the maxima of `compute_linear_max`.

    The leading arguments are those of the forward pass.

    Args:
        argmax: The row indices of the maxima, shape `[G, D]`.
        grad: The gradient of the maxima, shape `[G, D]`.
        grad_x: The tensor to which the gradient of `x` is added in place, shape `[G, n, C]`.

    Returns:
        The gradient of `weight`, shape `[D, C]`.
    """
    group_count, group_size, width = x.shape
    if group_size < width:  # the dense [G, n, D] gradient is smaller than [G, D, C] gathered rows
        grad_y = grad.new_zeros(group_count, group_size, len(weight))
        grad_y.scatter_(1, argmax[:, None], grad[:, None])
        grad_x += grad_y @ weight
        return sum_outer_products(grad_y, x)
    row_indices = argmax[..., None].expand(-1, -1, width)
    grad_x.scatter_add_(1, row_indices, grad[..., None] * weight)
    return (x.gather(1, row_indices) * grad[..., None]).sum(0)


def flatten_graph(graph: Tensor) -> Tensor:
    """Convert per-cloud neighbor indices to indices into the flattened batch.

    Args:
        graph: Indices below `N`, shape `[B, N, k]`.

    Returns:
        Indices below `B * N`, shape `[B * N, k]`.
    """
    batch_size, point_count, _ = graph.shape
    offsets = torch.arange(0, batch_size * point_count, point_count, device=graph.device)
    return (graph + offsets[:, None, None]).flatten(0, 1)


def _compute_edges(a: Tensor, b: Tensor, flat_graph: Tensor, tile: slice) -> Tensor:
    """Return the edge values of the points in `tile`, shape `[tile size, k, C]`."""
    neighbors = a.flatten(0, 1).index_select(0, flat_graph[tile].flatten())
    return neighbors.unflatten(0, (-1, flat_graph.shape[1])).add_(b.flatten(0, 1)[tile, None])


def compute_edge_max(a: Tensor, b: Tensor, graph: Tensor, with_moments: bool) -> MaxPoolResult:
    """Max-pool `a[neighbor] + b[point]` over each point's neighbors.

    Args:
        a: The neighbor terms, shape `[B, N, C]`.
        b: The point terms, shape `[B, N, C]`.
        graph: Neighbor indices, shape `[B, N, k]`.
        with_moments: Whether to compute the mean and variance. If false, they are empty.

    Returns:
        The maxima and their int16 indices below `k`, each of shape `[B, N, C]`, and the mean and
        variance over all edges, each of shape `[C]`.
    """
    flat_graph = flatten_graph(graph)

    def process_tile(tile: slice) -> MaxPoolResult:
        return _reduce_groups(_compute_edges(a, b, flat_graph, tile), with_moments, torch.int16)

    elements_per_point = flat_graph.shape[1] * a.shape[2]
    max_values, argmax, mean, variance = map_tiles(
        process_tile, flat_graph, elements_per_point, concat_count=2, reduce=merge_moments
    )
    return max_values.view(a.shape), argmax.view(a.shape), mean, variance


def compute_edge_max_backward(
    a: Tensor,
    b: Tensor,
    graph: Tensor,
    argmax: Tensor,
    grad: Tensor,
    moment_terms: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Backpropagate through the maxima and the moments of `compute_edge_max`.

    The leading arguments are those of the forward pass.

    Args:
        argmax: The indices of the maxima, shape `[B, N, C]`.
        grad: The gradient of the maxima, shape `[B, N, C]`.
        moment_terms: `center`, `offset` and `gain`, each of shape `[C]`. The moments add
            `offset + gain * (edge - center)` to the gradient of every edge.

    Returns:
        The gradients of `a` and `b`.
    """
    flat_graph, argmax, grad = flatten_graph(graph), argmax.flatten(0, 1).long(), grad.flatten(0, 1)
    center, offset, gain = moment_terms
    scaled_a, scaled_b = a * gain, torch.addcmul(offset, b - center, gain)
    grad_a = grad.new_zeros(grad.shape)

    def process_tile(tile: slice) -> list[Tensor]:
        grad_edges = _compute_edges(scaled_a, scaled_b, flat_graph, tile)
        grad_edges.scatter_add_(1, argmax[tile, None], grad[tile, None])
        grad_a.index_add_(0, flat_graph[tile].flatten(), grad_edges.flatten(0, 1))
        return [grad_edges.sum(1)]

    elements_per_point = flat_graph.shape[1] * a.shape[2]
    (grad_b,) = map_tiles(process_tile, flat_graph, elements_per_point, concat_count=1)
    return grad_a.view(a.shape), grad_b.view(a.shape)


def expand_edges(a: Tensor, b: Tensor, graph: Tensor, slope: float) -> Tensor:
    """Compute `leaky_relu(a[neighbor] + b[point], slope)` for every edge.

    Args:
        a: The neighbor terms, shape `[B, N, C]`.
        b: The point terms, shape `[B, N, C]`.
        graph: Neighbor indices, shape `[B, N, k]`.
        slope: The negative slope of LeakyReLU.

    Returns:
        Edge features, shape `[B, N, k, C]`.
    """
    edges = _compute_edges(a, b, flatten_graph(graph), slice(None))
    return functional.leaky_relu_(edges, slope).view(*graph.shape, a.shape[2])


def expand_edges_backward(
    a: Tensor, b: Tensor, graph: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Backpropagate through `expand_edges`.

    The leading arguments are those of the forward pass.

    Args:
        grad: The gradient of the output, shape `[B, N, k, C]`.

    Returns:
        The gradients of `a` and `b`.
    """
    flat_graph, grad = flatten_graph(graph), grad.flatten(0, 1)
    edges = _compute_edges(a, b, flat_graph, slice(None))
    grad_edges = _compute_leaky_relu_grad(grad, edges, slope)
    grad_a = a.new_zeros(len(flat_graph), a.shape[2])
    grad_a.index_add_(0, flat_graph.flatten(), grad_edges.flatten(0, 1))
    return grad_a.view(a.shape), grad_edges.sum(1).view(a.shape)
