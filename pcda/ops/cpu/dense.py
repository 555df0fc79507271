"""Numba kernels for the fused activation and for max pooling over groups of rows."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pcda.ops.cpu.launch import Array, compile_kernel, to_matrix
from pcda.ops.cpu.simd import LANES, fill_vector, load_vector, select_lanes, store_vector
from pcda.ops.memory import allocate_tensor
from pcda.ops.moments import compute_moments, create_empty_moments, estimate_mean
from pcda.ops.portable import MaxPoolResult, reduce_products
from pcda.ops.products import upcast_to_fp32

ROWS_PER_TASK = 256  # small enough for accurate float32 partial sums
ROWS_PER_BLOCK = 8  # rows that are read together; more wide rows would thrash the L1 cache


@compile_kernel
def _apply_activation_kernel(x: Array, affine: Array, slope: float, y: Array) -> None:
    for i in prange(len(x)):
        for c in range(0, x.shape[1], LANES):
            centered = load_vector(x, i, c) - load_vector(affine, 0, c)
            value = centered * load_vector(affine, 1, c) + load_vector(affine, 2, c)
            store_vector(y, i, c, select_lanes(value > 0, value, value * slope))


def apply_activation(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> Tensor:
    """Implement `portable.apply_activation` with a Numba kernel."""
    y, affine = allocate_tensor(x, x.shape), torch.stack([center, scale, shift])
    _apply_activation_kernel(to_matrix(x), affine, slope, to_matrix(y))
    return y


@compile_kernel
def _apply_activation_backward_kernel(
    x: Array, affine: Array, slope: float, grad: Array,
    grad_x: Array, grad_scale: Array, grad_shift: Array,
) -> None:  # fmt: skip
    for task in prange(len(grad_scale)):
        for i in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(x))):
            for c in range(0, x.shape[1], LANES):
                centered = load_vector(x, i, c) - load_vector(affine, 0, c)
                scale, grad_y = load_vector(affine, 1, c), load_vector(grad, i, c)
                is_positive = centered * scale + load_vector(affine, 2, c) > 0
                grad_affine = select_lanes(is_positive, grad_y, grad_y * slope)
                store_vector(grad_x, i, c, grad_affine * scale)
                scale_sum = load_vector(grad_scale, task, c) + grad_affine * centered
                store_vector(grad_scale, task, c, scale_sum)
                store_vector(grad_shift, task, c, load_vector(grad_shift, task, c) + grad_affine)


def apply_activation_backward(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Implement `portable.apply_activation_backward` with a Numba kernel."""
    grad_x, rows = allocate_tensor(x, x.shape), to_matrix(x)
    affine = torch.stack([center, scale, shift])
    sums = x.new_zeros(2, math.ceil(len(rows) / ROWS_PER_TASK), x.shape[-1])
    _apply_activation_backward_kernel(
        rows, affine, slope, to_matrix(grad), to_matrix(grad_x), *sums
    )
    return grad_x, sums[0].sum(0), sums[1].sum(0)


@compile_kernel
def _reduce_groups_kernel(
    y: Array, group_size: int, groups_per_task: int, pivot: Array,
    max_values: Array, argmax: Array, sums: Array, square_sums: Array,
) -> None:  # fmt: skip
    for task in prange(len(sums)):
        for group in range(task * groups_per_task, min((task + 1) * groups_per_task, len(argmax))):
            for start in range(0, group_size, ROWS_PER_BLOCK):
                for c in range(0, y.shape[1], LANES):
                    maximum = (
                        load_vector(max_values, group, c) if start else fill_vector(y, -np.inf)
                    )
                    max_index = load_vector(argmax, group, c) if start else fill_vector(argmax, 0)
                    center = load_vector(pivot, 0, c)
                    total, square_sum = fill_vector(y, 0), fill_vector(y, 0)
                    for j in range(start, min(start + ROWS_PER_BLOCK, group_size)):
                        value = load_vector(y, group * group_size + j, c)
                        is_greater = value > maximum
                        maximum = select_lanes(is_greater, value, maximum)
                        max_index = select_lanes(is_greater, j, max_index)
                        deviation = value - center
                        total += deviation
                        square_sum += deviation * deviation
                    store_vector(max_values, group, c, maximum)
                    store_vector(argmax, group, c, max_index)
                    store_vector(sums, task, c, load_vector(sums, task, c) + total)
                    task_square_sum = load_vector(square_sums, task, c) + square_sum
                    store_vector(square_sums, task, c, task_square_sum)


def _reduce_groups(y: Tensor, with_moments: bool) -> MaxPoolResult:
    group_count, group_size, width = y.shape
    pivot = upcast_to_fp32(estimate_mean(y) if with_moments else y[0, 0])
    max_values = pivot.new_empty(group_count, width)
    argmax = torch.empty(group_count, width, dtype=torch.int32)
    groups_per_task = math.ceil(ROWS_PER_TASK / group_size)
    sums = pivot.new_zeros(2, math.ceil(group_count / groups_per_task), width)
    _reduce_groups_kernel(
        to_matrix(y), group_size, groups_per_task, to_matrix(pivot), max_values, argmax, *sums
    )
    if not with_moments:
        return max_values, argmax, *create_empty_moments(pivot)
    return max_values, argmax, *compute_moments(sums, pivot, group_count * group_size)


def compute_linear_max(
    x: Tensor, weight: Tensor, with_moments: bool, use_bf16: bool
) -> MaxPoolResult:
    """Implement `portable.compute_linear_max` with a torch product and a Numba reduction."""
    return reduce_products(_reduce_groups, x, weight, with_moments, use_bf16)


@compile_kernel
def _compute_linear_max_backward_kernel(
    x: Array, group_size: int, weight: Array, argmax: Array, grad: Array,
    grad_x: Array, grad_weights: Array,
) -> None:  # fmt: skip
    group_count, output_width = len(argmax), len(weight)
    task_count = len(grad_weights) // output_width
    for task in prange(task_count):
        start, stop = task * group_count // task_count, (task + 1) * group_count // task_count
        for group in range(start, stop):
            for d in range(output_width):
                i, weight_row = group * group_size + argmax[group, d], task * output_width + d
                grad_y = grad[group, d]
                for c in range(0, x.shape[1], LANES):
                    total = load_vector(grad_x, i, c) + load_vector(weight, d, c) * grad_y
                    store_vector(grad_x, i, c, total)
                    total = load_vector(grad_weights, weight_row, c) + load_vector(x, i, c) * grad_y
                    store_vector(grad_weights, weight_row, c, total)


def compute_linear_max_backward(
    x: Tensor, weight: Tensor, argmax: Tensor, grad: Tensor, grad_x: Tensor
) -> Tensor:
    """Implement `portable.compute_linear_max_backward`, with one weight gradient per thread."""
    grad_weights = x.new_zeros(min(torch.get_num_threads(), len(x)), *weight.shape)
    inputs = to_matrix(x), x.shape[1], to_matrix(weight), to_matrix(argmax), to_matrix(grad)
    outputs = grad_x.view(-1, x.shape[2]), to_matrix(grad_weights)
    _compute_linear_max_backward_kernel(*inputs, *outputs)
    return grad_weights.sum(0)
