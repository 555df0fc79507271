"""Triton kernels over the edges `a[neighbor] + b[point]` of a kNN graph."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcda.ops.cuda.launch import count_row_tiles, launch_row_kernel, locate_tile, store_sums
from pcda.ops.moments import compute_moments, create_empty_moments, estimate_mean
from pcda.ops.portable import MaxPoolResult


@triton.jit
def _load_neighbor_rows(
    graph: tl.tensor,
    i: tl.tensor,
    slot: tl.tensor,
    row_count: tl.tensor,
    point_count: tl.tensor,
    K: tl.constexpr,
) -> tl.tensor:
    """Return the row index of neighbor number `slot` of each point `i`, shape `[ROWS, 1]`."""
    return (i - i % point_count + tl.load(graph + i * K + slot, i < row_count, 0))[:, None]


@triton.jit
def _compute_edge_max_kernel(
    a: tl.tensor,
    b: tl.tensor,
    graph: tl.tensor,
    pivot: tl.tensor,
    max_values: tl.tensor,
    argmax: tl.tensor,
    sums: tl.tensor,
    point_count: tl.tensor,
    row_count: tl.tensor,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, c, offsets, mask = locate_tile(row_count, WIDTH, ROWS, COLUMNS)
    point_term = tl.load(b + offsets, mask, 0.0)
    centered = tl.where(mask, point_term - tl.load(pivot + c, c < WIDTH, 0.0), 0.0)
    maximum = tl.full((ROWS, COLUMNS), -float("inf"), tl.float32)
    max_index = tl.zeros((ROWS, COLUMNS), tl.int32)
    total, square_sum = tl.zeros_like(point_term), tl.zeros_like(point_term)
    for slot in range(K):
        value = tl.load(
            a + _load_neighbor_rows(graph, i, slot, row_count, point_count, K) * WIDTH + c,
            mask,
            0.0,
        )
        max_index = tl.where(value > maximum, slot, max_index)
        maximum = tl.maximum(value, maximum)
        total += value + centered
        square_sum += (value + centered) * (value + centered)
    tl.store(max_values + offsets, maximum + point_term, mask)
    tl.store(argmax + offsets, max_index.to(tl.int16), mask)
    store_sums(sums, total, square_sum, c, WIDTH)


@triton.jit
def _compute_edge_max_backward_kernel(
    a: tl.tensor,
    b: tl.tensor,
    graph: tl.tensor,
    argmax: tl.tensor,
    grad: tl.tensor,
    moment_terms: tl.tensor,
    grad_a: tl.tensor,
    grad_b: tl.tensor,
    point_count: tl.tensor,
    row_count: tl.tensor,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, c, offsets, mask = locate_tile(row_count, WIDTH, ROWS, COLUMNS)
    centered = tl.load(b + offsets, mask, 0.0) - tl.load(moment_terms + c, c < WIDTH, 0.0)
    offset = tl.load(moment_terms + WIDTH + c, c < WIDTH, 0.0)[None, :]
    gain = tl.load(moment_terms + 2 * WIDTH + c, c < WIDTH, 0.0)[None, :]
    max_index, grad_max = tl.load(argmax + offsets, mask, 0), tl.load(grad + offsets, mask, 0.0)
    total = tl.zeros_like(grad_max)
    for slot in range(K):
        neighbor_offsets = (
            _load_neighbor_rows(graph, i, slot, row_count, point_count, K) * WIDTH + c
        )
        grad_edge = (tl.load(a + neighbor_offsets, mask, 0.0) + centered) * gain + offset
        grad_edge += tl.where(max_index == slot, grad_max, 0.0)
        tl.atomic_add(grad_a + neighbor_offsets, grad_edge, mask, sem="relaxed")
        total += grad_edge
    tl.store(grad_b + offsets, total, mask)


@triton.jit
def _expand_edges_kernel(
    a: tl.tensor,
    b: tl.tensor,
    graph: tl.tensor,
    slope: tl.tensor,
    edges: tl.tensor,
    point_count: tl.tensor,
    row_count: tl.tensor,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, c, offsets, mask = locate_tile(row_count, WIDTH, ROWS, COLUMNS)
    point_term = tl.load(b + offsets, mask, 0.0)
    for slot in range(K):
        y = point_term + tl.load(
            a + _load_neighbor_rows(graph, i, slot, row_count, point_count, K) * WIDTH + c,
            mask,
            0.0,
        )
        tl.store(edges + (i[:, None] * K + slot) * WIDTH + c, tl.where(y > 0, y, y * slope), mask)


@triton.jit
def _expand_edges_backward_kernel(
    a: tl.tensor,
    b: tl.tensor,
    graph: tl.tensor,
    slope: tl.tensor,
    grad: tl.tensor,
    grad_a: tl.tensor,
    grad_b: tl.tensor,
    point_count: tl.tensor,
    row_count: tl.tensor,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, c, offsets, mask = locate_tile(row_count, WIDTH, ROWS, COLUMNS)
    point_term = tl.load(b + offsets, mask, 0.0)
    total = tl.zeros_like(point_term)
    for slot in range(K):
        neighbor_offsets = (
            _load_neighbor_rows(graph, i, slot, row_count, point_count, K) * WIDTH + c
        )
        grad_edge = tl.load(grad + (i[:, None] * K + slot) * WIDTH + c, mask, 0.0)
        grad_edge *= tl.where(tl.load(a + neighbor_offsets, mask, 0.0) + point_term > 0, 1.0, slope)
        tl.atomic_add(grad_a + neighbor_offsets, grad_edge, mask, sem="relaxed")
        total += grad_edge
    tl.store(grad_b + offsets, total, mask)


def _launch_edge_kernel(kernel: Any, a: Tensor, b: Tensor, graph: Tensor, *args: Any) -> None:
    launch_row_kernel(kernel, a, b, graph, *args, a.shape[1], K=graph.shape[2])


def compute_edge_max(a: Tensor, b: Tensor, graph: Tensor, with_moments: bool) -> MaxPoolResult:
    """Implement `portable.compute_edge_max` with a Triton kernel."""
    max_values, argmax = a.new_empty(a.shape), a.new_empty(a.shape, dtype=torch.int16)
    sums = a.new_empty(count_row_tiles(a), 2, a.shape[2])
    pivot = estimate_mean(a) + estimate_mean(b) if with_moments else a[0, 0]
    _launch_edge_kernel(_compute_edge_max_kernel, a, b, graph, pivot, max_values, argmax, sums)
    if not with_moments:
        return max_values, argmax, *create_empty_moments(a)
    return max_values, argmax, *compute_moments(sums.transpose(0, 1), pivot, graph.numel())


def compute_edge_max_backward(
    a: Tensor,
    b: Tensor,
    graph: Tensor,
    argmax: Tensor,
    grad: Tensor,
    moment_terms: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Implement `portable.compute_edge_max_backward` with atomic additions."""
    grad_a, grad_b = a.new_zeros(a.shape), a.new_empty(a.shape)
    _launch_edge_kernel(
        _compute_edge_max_backward_kernel,
        a,
        b,
        graph,
        argmax,
        grad,
        torch.stack(list(moment_terms)),
        grad_a,
        grad_b,
    )
    return grad_a, grad_b


def expand_edges(a: Tensor, b: Tensor, graph: Tensor, slope: float) -> Tensor:
    """Implement `portable.expand_edges` with a Triton kernel."""
    edges = a.new_empty(*graph.shape, a.shape[2])
    _launch_edge_kernel(_expand_edges_kernel, a, b, graph, slope, edges)
    return edges


def expand_edges_backward(
    a: Tensor, b: Tensor, graph: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Implement `portable.expand_edges_backward` with atomic additions."""
    grad_a, grad_b = a.new_zeros(a.shape), a.new_empty(a.shape)
    _launch_edge_kernel(_expand_edges_backward_kernel, a, b, graph, slope, grad, grad_a, grad_b)
    return grad_a, grad_b
