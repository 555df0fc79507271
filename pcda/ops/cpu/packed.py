"""Inference-only layers with prepacked weights. A row's result is independent of the batch."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from pcda.ops.cpu.launch import Array, compile_function, compile_kernel, to_matrix
from pcda.ops.cpu.panels import BLOCK_ROWS, PANEL_WIDTH, multiply_block, pack_panels
from pcda.ops.cpu.simd import (
    LANES,
    fill_vector,
    load_unmasked,
    load_vector,
    select_lanes,
    store_vector,
)

COLUMNS_PER_TASK = 2 * PANEL_WIDTH


@compile_function
def _compute_output_tile(
    x: Array, panels: Array, group_size: int, slope: float, rows: range, column: int, y: Array
) -> None:
    width = min(COLUMNS_PER_TASK, math.ceil((y.shape[1] - column) / PANEL_WIDTH) * PANEL_WIDTH)
    products = np.empty((BLOCK_ROWS, width), x.dtype)
    for first_row in range(rows.start, rows.stop, BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, rows.stop - first_row)
        multiply_block(x, first_row, row_count, panels, column // LANES, products)
        for i in range(row_count):
            group, index_in_group = divmod(first_row + i, group_size)
            for c in range(0, min(width, y.shape[1] - column), LANES):
                value = load_unmasked(products, i, c)
                value = select_lanes(value > 0, value, value * slope)
                if index_in_group:
                    maximum = load_vector(y, group, column + c)
                    value = select_lanes(maximum > value, maximum, value)
                store_vector(y, group, column + c, value)


@compile_kernel
def _apply_layer_kernel(x: Array, panels: Array, group_size: int, slope: float, y: Array) -> None:
    rows_per_task = math.ceil(BLOCK_ROWS / group_size) * group_size
    column_tile_count = math.ceil(y.shape[1] / COLUMNS_PER_TASK)
    for task in prange(math.ceil(len(x) / rows_per_task) * column_tile_count):
        start = np.int64(task) // column_tile_count * rows_per_task
        stop = min(start + rows_per_task, len(x))
        column = np.int64(task) % column_tile_count * COLUMNS_PER_TASK
        _compute_output_tile(x, panels, group_size, slope, range(start, stop), column, y)


class PackedLayer(nn.Module):
    """A layer that computes `leaky_relu(x @ weight.T + bias, slope)` without gradients.

    Args:
        weight: The weight, shape `[D, C]`.
        bias: The bias, shape `[D]`.
        slope: The negative slope of LeakyReLU. The default of 1 makes the layer linear.
        pooled: Whether to max-pool over the rows, which maps `[..., n, C]` to `[..., D]`.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, slope: float = 1.0, pooled: bool = False
    ) -> None:
        super().__init__()
        self.panels = pack_panels(to_matrix(weight), to_matrix(bias)[0], len(weight), 0.0)
        self.output_width, self.slope, self.pooled = len(weight), slope, pooled

    def apply_to_matrix(self, x: Array, group_size: int = 1) -> Array:
        """Apply the layer to a NumPy matrix.

        Args:
            x: Features, shape `[rows, C]`.
            group_size: The number of consecutive rows that are max-pooled.

        Returns:
            Features, shape `[rows // group_size, D]`.
        """
        y = np.empty((len(x) // group_size, self.output_width), x.dtype)
        _apply_layer_kernel(x, self.panels, group_size, self.slope, y)
        return y

    def forward(self, x: Tensor) -> Tensor:
        y = self.apply_to_matrix(to_matrix(x), x.shape[-2] if self.pooled else 1)
        return torch.from_numpy(y.reshape(*x.shape[: -2 if self.pooled else -1], -1))


@compile_kernel
def _pool_edges_kernel(a: Array, b: Array, graph: Array, point_count: int, slope: float) -> None:
    """Overwrite `b` with the maximum of `leaky_relu(a[neighbor] + b[point])` over the neighbors."""
    for i in prange(len(a)):
        cloud_start = i - i % point_count
        for c in range(0, a.shape[1], LANES):
            maximum = fill_vector(a, -np.inf)
            for neighbor in graph[i]:
                value = load_vector(a, np.int64(cloud_start) + neighbor, c)
                maximum = select_lanes(value > maximum, value, maximum)
            maximum = maximum + load_vector(b, i, c)
            store_vector(b, i, c, select_lanes(maximum > 0, maximum, maximum * slope))


class PackedEdges(nn.Module):
    """An EdgeConv layer without gradients, from `[B, N, C]` and a graph `[B, N, k]` to `[B, N, D]`.

    It max-pools `leaky_relu(weight_a x[neighbor] + weight_b x[point] + bias)` over the neighbors.

    Args:
        weight_a: The neighbor's weight, shape `[D, C]`.
        weight_b: The point's weight, shape `[D, C]`.
        bias: The bias, shape `[D]`.
        slope: The negative slope of LeakyReLU.
    """

    def __init__(self, weight_a: Tensor, weight_b: Tensor, bias: Tensor, slope: float) -> None:
        super().__init__()
        self.compute_a = PackedLayer(weight_a, torch.zeros_like(bias)).apply_to_matrix
        self.compute_b = PackedLayer(weight_b, bias).apply_to_matrix
        self.slope = slope

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        rows = to_matrix(x)
        y = self.compute_b(rows)
        _pool_edges_kernel(self.compute_a(rows), y, to_matrix(graph), x.shape[1], self.slope)
        return torch.from_numpy(y.reshape(*x.shape[:2], -1))
