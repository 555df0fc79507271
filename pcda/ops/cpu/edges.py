"""Numba kernels over the edges `a[neighbor] + b[point]` of a kNN graph.

The kernels receive the batch as matrices of `B * N` rows, and `N` as `point_count`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pcda.ops.cpu.launch import Array, compile_kernel, to_matrix
from pcda.ops.cpu.simd import LANES, fill_vector, load_vector, select_lanes, store_vector
from pcda.ops.moments import compute_moments, create_empty_moments, estimate_mean
from pcda.ops.portable import MaxPoolResult

POINTS_PER_TASK = 128  # small enough for accurate float32 partial sums


def _flatten_inputs(a: Tensor, b: Tensor, graph: Tensor) -> tuple[Array, Array, Array, int]:
    """Return the first four arguments of every kernel in this module."""
    return to_matrix(a), to_matrix(b), to_matrix(graph), a.shape[1]


@compile_kernel
def _compute_edge_max_kernel(
    a: Array, b: Array, graph: Array, point_count: int, pivot: Array,
    max_values: Array, argmax: Array, sums: Array, square_sums: Array,
) -> None:  # fmt: skip
    for task in prange(len(sums)):
        for i in range(task * POINTS_PER_TASK, min((task + 1) * POINTS_PER_TASK, len(a))):
            cloud_start = i - i % point_count
            for c in range(0, a.shape[1], LANES):
                point_term = load_vector(b, i, c)
                centered = point_term - load_vector(pivot, 0, c)
                maximum, max_index = fill_vector(a, -np.inf), fill_vector(argmax, 0)
                total, square_sum = fill_vector(a, 0), fill_vector(a, 0)
                for slot in range(graph.shape[1]):
                    value = load_vector(a, cloud_start + graph[i, slot], c)
                    is_greater = value > maximum
                    maximum = select_lanes(is_greater, value, maximum)
                    max_index = select_lanes(is_greater, slot, max_index)
                    deviation = value + centered
                    total += deviation
                    square_sum += deviation * deviation
                store_vector(max_values, i, c, maximum + point_term)
                store_vector(argmax, i, c, max_index)
                store_vector(sums, task, c, load_vector(sums, task, c) + total)
                store_vector(square_sums, task, c, load_vector(square_sums, task, c) + square_sum)


def compute_edge_max(a: Tensor, b: Tensor, graph: Tensor, with_moments: bool) -> MaxPoolResult:
    """Implement `portable.compute_edge_max` with a Numba kernel."""
    batch_size, point_count, width = a.shape
    max_values, argmax = a.new_empty(a.shape), torch.empty(a.shape, dtype=torch.int16)
    sums = a.new_zeros(2, math.ceil(batch_size * point_count / POINTS_PER_TASK), width)
    pivot = estimate_mean(a) + estimate_mean(b) if with_moments else a  # otherwise irrelevant
    outputs = to_matrix(max_values), to_matrix(argmax), *sums.numpy()
    _compute_edge_max_kernel(*_flatten_inputs(a, b, graph), to_matrix(pivot), *outputs)
    if not with_moments:
        return max_values, argmax, *create_empty_moments(a)
    return max_values, argmax, *compute_moments(sums, pivot, graph.numel())


@compile_kernel
def _compute_edge_max_backward_kernel(
    a: Array, b: Array, graph: Array, point_count: int, argmax: Array, grad: Array,
    moment_terms: Array, grad_a: Array, grad_b: Array,
) -> None:  # fmt: skip
    for cloud in prange(len(a) // point_count):
        cloud_start = np.int64(cloud) * point_count
        for i in range(cloud_start, cloud_start + point_count):
            for c in range(0, a.shape[1], LANES):
                store_vector(grad_a, i, c, fill_vector(a, 0))
        for i in range(cloud_start, cloud_start + point_count):
            for c in range(0, a.shape[1], LANES):
                centered = load_vector(b, i, c) - load_vector(moment_terms, 0, c)
                offset, gain = load_vector(moment_terms, 1, c), load_vector(moment_terms, 2, c)
                max_index, max_offset = load_vector(argmax, i, c), offset + load_vector(grad, i, c)
                total = fill_vector(a, 0)
                for slot in range(graph.shape[1]):
                    j = cloud_start + graph[i, slot]
                    scaled_edge = (load_vector(a, j, c) + centered) * gain
                    grad_edge = scaled_edge + select_lanes(max_index == slot, max_offset, offset)
                    store_vector(grad_a, j, c, load_vector(grad_a, j, c) + grad_edge)
                    total += grad_edge
                store_vector(grad_b, i, c, total)


def compute_edge_max_backward(
    a: Tensor,
    b: Tensor,
    graph: Tensor,
    argmax: Tensor,
    grad: Tensor,
    moment_terms: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Implement `portable.compute_edge_max_backward`, with one task per cloud."""
    grad_a, grad_b = a.new_empty(a.shape), a.new_empty(a.shape)
    inputs = *_flatten_inputs(a, b, graph), to_matrix(argmax), to_matrix(grad)
    _compute_edge_max_backward_kernel(
        *inputs, torch.stack(list(moment_terms)), to_matrix(grad_a), to_matrix(grad_b)
    )
    return grad_a, grad_b


@compile_kernel
def _expand_edges_kernel(
    a: Array, b: Array, graph: Array, point_count: int, slope: float, edges: Array
) -> None:
    k = graph.shape[1]
    for task in prange(len(a)):
        i = np.int64(task)
        cloud_start = i - i % point_count
        for slot in range(k):
            for c in range(0, a.shape[1], LANES):
                value = load_vector(a, cloud_start + graph[i, slot], c) + load_vector(b, i, c)
                store_vector(edges, i * k + slot, c, select_lanes(value > 0, value, value * slope))


def expand_edges(a: Tensor, b: Tensor, graph: Tensor, slope: float) -> Tensor:
    """Implement `portable.expand_edges` with a Numba kernel."""
    edges = a.new_empty(*graph.shape, a.shape[2])
    _expand_edges_kernel(*_flatten_inputs(a, b, graph), slope, to_matrix(edges))
    return edges


@compile_kernel
def _expand_edges_backward_kernel(
    a: Array, b: Array, graph: Array, point_count: int, slope: float, grad: Array,
    grad_a: Array, grad_b: Array,
) -> None:  # fmt: skip
    k = graph.shape[1]
    for cloud in prange(len(a) // point_count):
        cloud_start = np.int64(cloud) * point_count
        for i in range(cloud_start, cloud_start + point_count):
            for c in range(0, a.shape[1], LANES):
                point_term, total = load_vector(b, i, c), fill_vector(a, 0)
                for slot in range(k):
                    j, grad_y = cloud_start + graph[i, slot], load_vector(grad, i * k + slot, c)
                    is_positive = load_vector(a, j, c) + point_term > 0
                    grad_edge = select_lanes(is_positive, grad_y, grad_y * slope)
                    store_vector(grad_a, j, c, load_vector(grad_a, j, c) + grad_edge)
                    total += grad_edge
                store_vector(grad_b, i, c, total)


def expand_edges_backward(
    a: Tensor, b: Tensor, graph: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Implement `portable.expand_edges_backward`, with one task per cloud."""
    grad_a, grad_b = a.new_zeros(a.shape), a.new_empty(a.shape)
    inputs = *_flatten_inputs(a, b, graph), slope, to_matrix(grad)
    _expand_edges_backward_kernel(*inputs, to_matrix(grad_a), to_matrix(grad_b))
    return grad_a, grad_b
