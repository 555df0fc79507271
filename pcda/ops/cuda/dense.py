"""Triton kernels that fuse a linear layer with max pooling, keeping the product in registers.

With few large groups, such as clouds, each program reduces one group. With many small groups, such
as the edges of each point, each program reduces a block of groups, one row index at a time.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcda.ops.cuda.launch import (
    choose_block_size,
    count_tiles,
    get_dot_precision,
    launch_kernel,
    launch_row_kernel,
    locate_tile,
    multiply_rows,
    store_sums,
)
from pcda.ops.moments import compute_moments, create_empty_moments, estimate_mean
from pcda.ops.portable import MaxPoolResult


class TileConfig(NamedTuple):
    """The rows, output channels and input channels of a program's tile, and its warp count."""

    rows: int
    output_channels: int
    input_channels: int
    warps: int = 4


LARGE_GROUP_TILE = TileConfig(64, 128, 32, warps=8)
SMALL_GROUP_TILE = TileConfig(64, 64, 32)
SMALL_GROUP_BACKWARD_TILE = TileConfig(64, 64, 64)


@triton.jit
def _pool_large_groups_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    pivot: tl.tensor,
    max_values: tl.tensor,
    argmax: tl.tensor,
    sums: tl.tensor,
    output_width: tl.tensor,
    group_size: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    group = tl.program_id(0).to(tl.int64)
    d = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    center = tl.load(pivot + d, d < output_width, 0.0)
    maximum = tl.full((COLUMNS,), -float("inf"), tl.float32)
    max_index = tl.zeros((COLUMNS,), tl.int32)
    total, square_sum = tl.zeros_like(center), tl.zeros_like(center)
    start = 0
    while start < group_size:
        j = start + tl.arange(0, ROWS)
        rows, row_mask = group * group_size + j, j < group_size
        # The product is transposed, so that each reduction stays within a warp.
        y = multiply_rows(weight, d, d < output_width, x, rows, row_mask, WIDTH, BLOCK_K, PRECISION)
        block_max, row = tl.max(tl.where(j < group_size, y, -float("inf")), 1, return_indices=True)
        max_index = tl.where(block_max > maximum, start + row, max_index)
        maximum = tl.where(block_max > maximum, block_max, maximum)
        deviation = tl.where(j < group_size, y - center[:, None], 0.0)
        total += tl.sum(deviation, 1)
        square_sum += tl.sum(deviation * deviation, 1)
        start += ROWS
    tl.store(max_values + group * output_width + d, maximum, d < output_width)
    tl.store(
        argmax + group * output_width + d, tl.minimum(max_index, group_size - 1), d < output_width
    )
    store_sums(sums, total[None, :], square_sum[None, :], d, output_width)


@triton.jit
def _pool_small_groups_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    pivot: tl.tensor,
    max_values: tl.tensor,
    argmax: tl.tensor,
    sums: tl.tensor,
    output_width: tl.tensor,
    group_count: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    g, d, offsets, mask = locate_tile(group_count, output_width, ROWS, COLUMNS)
    center = tl.load(pivot + d, d < output_width, 0.0)
    maximum = tl.full((ROWS, COLUMNS), -float("inf"), tl.float32)
    max_index = tl.zeros((ROWS, COLUMNS), tl.int32)
    total, square_sum = tl.zeros_like(maximum), tl.zeros_like(maximum)
    for j in range(GROUP_SIZE):
        rows, row_mask = g * GROUP_SIZE + j, g < group_count
        y = multiply_rows(x, rows, row_mask, weight, d, d < output_width, WIDTH, BLOCK_K, PRECISION)
        max_index = tl.where(y > maximum, j, max_index)
        maximum = tl.maximum(y, maximum)
        total += y - center
        square_sum += (y - center) * (y - center)
    tl.store(max_values + offsets, maximum, mask)
    tl.store(argmax + offsets, max_index, mask)
    store_sums(sums, tl.where(mask, total, 0.0), tl.where(mask, square_sum, 0.0), d, output_width)


def compute_linear_max(
    x: Tensor, weight: Tensor, with_moments: bool, use_bf16: bool
) -> MaxPoolResult:
    """Implement `portable.compute_linear_max` with the Triton kernel for the group size."""
    (group_count, group_size, width), output_width = x.shape, len(weight)
    max_values = x.new_empty(group_count, output_width)
    argmax = x.new_empty(group_count, output_width, dtype=torch.int32)
    pivot = (weight * estimate_mean(x)).sum(1) if with_moments else x.new_zeros(output_width)
    tile = SMALL_GROUP_TILE if group_count > group_size else LARGE_GROUP_TILE
    columns = choose_block_size(output_width, tile.output_channels)
    constants = {
        "WIDTH": width,
        "BLOCK_K": choose_block_size(width, tile.input_channels),
        "PRECISION": "bfloat16" if use_bf16 else get_dot_precision(),
        "ROWS": tile.rows,
        "COLUMNS": columns,
        "num_warps": tile.warps,
    }
    task_count = count_tiles(group_count, tile.rows) if group_count > group_size else group_count
    grid = task_count, count_tiles(output_width, columns)
    sums = x.new_empty(task_count, 2, output_width)
    arguments = x, weight, pivot, max_values, argmax, sums, output_width
    if group_count > group_size:
        launch_kernel(
            _pool_small_groups_kernel,
            grid,
            *arguments,
            group_count,
            GROUP_SIZE=group_size,
            **constants,
        )
    else:
        launch_kernel(_pool_large_groups_kernel, grid, *arguments, group_size, **constants)
    if not with_moments:
        return max_values, argmax, *create_empty_moments(x)
    moments = compute_moments(sums.transpose(0, 1), pivot, group_count * group_size)
    return max_values, argmax, *moments


@triton.jit
def _pool_large_groups_backward_kernel(
    weight: tl.tensor,
    x: tl.tensor,
    argmax: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    grad_weight: tl.tensor,
    group_count: tl.tensor,
    group_size: tl.tensor,
    output_width: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    d, c, offsets, mask = locate_tile(output_width, WIDTH, ROWS, COLUMNS)
    weights = tl.load(weight + offsets, mask, 0.0)
    total, group = tl.zeros_like(weights), tl.zeros((), tl.int64)
    while group < group_count:
        row = group * group_size + tl.load(argmax + group * output_width + d, d < output_width, 0)
        grad_max = tl.load(grad + group * output_width + d, d < output_width, 0.0)[:, None]
        max_offsets = row[:, None] * WIDTH + c
        total += tl.load(x + max_offsets, mask, 0.0) * grad_max
        tl.atomic_add(grad_x + max_offsets, weights * grad_max, mask, sem="relaxed")
        group += 1
    tl.store(grad_weight + offsets, total, mask)


@triton.jit
def _pool_small_groups_backward_kernel(
    weight: tl.tensor,
    x: tl.tensor,
    argmax: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    grad_weights: tl.tensor,
    group_count: tl.tensor,
    output_width: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    g, d, offsets, mask = locate_tile(group_count, output_width, ROWS, OUTPUTS)
    c = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    weight_mask = (d < output_width)[:, None] & (c < WIDTH)
    x_mask = (g < group_count)[:, None] & (c < WIDTH)
    weights = tl.load(weight + d[:, None] * WIDTH + c, weight_mask, 0.0)
    max_index, grad_max = tl.load(argmax + offsets, mask, 0), tl.load(grad + offsets, mask, 0.0)
    total = tl.zeros((OUTPUTS, COLUMNS), tl.float32)
    for j in range(GROUP_SIZE):
        grad_y = tl.where(max_index == j, grad_max, 0.0)
        x_offsets = (g[:, None] * GROUP_SIZE + j) * WIDTH + c
        grad_rows = tl.dot(grad_y, weights, input_precision=PRECISION)
        tl.atomic_add(grad_x + x_offsets, grad_rows, x_mask, sem="relaxed")
        values = tl.load(x + x_offsets, x_mask, 0.0)
        total = tl.dot(tl.trans(grad_y), values, total, input_precision=PRECISION)
    task = tl.program_id(0).to(tl.int64)
    tl.store(grad_weights + (task * output_width + d[:, None]) * WIDTH + c, total, weight_mask)


def compute_linear_max_backward(
    x: Tensor, weight: Tensor, argmax: Tensor, grad: Tensor, grad_x: Tensor
) -> Tensor:
    """Implement `portable.compute_linear_max_backward` with atomic additions."""
    (group_count, group_size, width), output_width = x.shape, len(weight)
    arguments = weight, x, argmax, grad, grad_x.view(-1)
    if group_count <= group_size:
        grad_weight = x.new_empty(output_width, width)
        launch_row_kernel(
            _pool_large_groups_backward_kernel, *arguments, grad_weight, group_count, group_size
        )
        return grad_weight
    tile = SMALL_GROUP_BACKWARD_TILE
    output_block = choose_block_size(output_width, tile.output_channels)
    columns = choose_block_size(width, tile.input_channels)
    grid = (
        count_tiles(group_count, tile.rows),
        count_tiles(output_width, output_block),
        count_tiles(width, columns),
    )
    grad_weights = x.new_empty(grid[0], output_width, width)
    launch_kernel(
        _pool_small_groups_backward_kernel,
        grid,
        *arguments,
        grad_weights,
        group_count,
        output_width,
        GROUP_SIZE=group_size,
        WIDTH=width,
        PRECISION=get_dot_precision(),
        ROWS=tile.rows,
        COLUMNS=columns,
        OUTPUTS=output_block,
        num_warps=tile.warps,
        num_stages=2,
    )
    return grad_weights.sum(0)
