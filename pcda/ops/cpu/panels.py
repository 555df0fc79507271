"""A matrix multiplication microkernel, whose output block stays in the cache for its caller."""

import math

import numpy as np

from pcda.ops.cpu.launch import Array, compile_function, compile_inline
from pcda.ops.cpu.simd import HAS_AVX512, LANES, load_unmasked, store_vector

PANEL_WIDTH = 2 * LANES  # the column count is padded to a multiple of this
BLOCK_ROWS = 24  # rows multiplied in one pass over the panels; must be a multiple of 6


@compile_function
def pack_panels(columns: Array, bias: Array, group_size: int, padding: float) -> Array:
    """Pack the right operand of `multiply_block` into strips of `LANES` columns.

    Args:
        columns: The transposed right operand, shape `[M, C]`.
        bias: The value added to each column's product, shape `[M]`.
        group_size: The number of columns per group. Each group is padded to a multiple of
            `PANEL_WIDTH` columns.
        padding: The product that padding columns give.

    Returns:
        The strips, shape `[strips * (C + 1), LANES]`. Each has `C` weight rows and one bias row.
    """
    width = columns.shape[1]
    strips_per_group = math.ceil(group_size / PANEL_WIDTH) * PANEL_WIDTH // LANES
    strip_count = len(columns) // group_size * strips_per_group
    panels = np.empty((strip_count, width + 1, LANES), columns.dtype)
    for strip in range(strip_count):
        for lane in range(LANES):
            index = strip % strips_per_group * LANES + lane
            column = strip // strips_per_group * group_size + min(index, group_size - 1)
            for c in range(width):
                panels[strip, c, lane] = columns[column, c] if index < group_size else 0
            panels[strip, width, lane] = bias[column] if index < group_size else padding
    return panels.reshape(-1, LANES)


@compile_inline
def multiply_block(
    x: Array, first_row: int, row_count: int, panels: Array, first_strip: int, out: Array
) -> None:
    """Multiply consecutive rows by packed columns, and add the bias.

    Args:
        x: The left operand, shape `[rows, C]`.
        first_row: The index of the first row to multiply.
        row_count: The number of rows to multiply.
        panels: The result of `pack_panels`.
        first_strip: The index of the first strip to multiply by.
        out: The output, whose width sets the number of columns. Rows are computed six at a time,
            so it needs `row_count` rows rounded up to a multiple of 6.
    """
    width, last_row = x.shape[1], first_row + row_count - 1
    for column in range(0, out.shape[1], PANEL_WIDTH if HAS_AVX512 else LANES):
        offset_a = (first_strip + column // LANES) * (width + 1)
        offset_b = offset_a + width + 1 if HAS_AVX512 else offset_a  # otherwise b is dead code
        for i in range(0, row_count, 6):
            row = first_row + i
            r0, r1 = np.uint64(row), np.uint64(min(row + 1, last_row))
            r2, r3 = np.uint64(min(row + 2, last_row)), np.uint64(min(row + 3, last_row))
            r4, r5 = np.uint64(min(row + 4, last_row)), np.uint64(min(row + 5, last_row))
            a0 = a1 = a2 = a3 = a4 = a5 = load_unmasked(panels, offset_a + width, 0)
            b0 = b1 = b2 = b3 = b4 = b5 = load_unmasked(panels, offset_b + width, 0)
            for channel in range(width):
                a = load_unmasked(panels, offset_a + channel, 0)
                b = load_unmasked(panels, offset_b + channel, 0)
                c = np.uint64(channel)
                a0, b0 = a0 + a * x[r0, c], b0 + b * x[r0, c]
                a1, b1 = a1 + a * x[r1, c], b1 + b * x[r1, c]
                a2, b2 = a2 + a * x[r2, c], b2 + b * x[r2, c]
                a3, b3 = a3 + a * x[r3, c], b3 + b * x[r3, c]
                a4, b4 = a4 + a * x[r4, c], b4 + b * x[r4, c]
                a5, b5 = a5 + a * x[r5, c], b5 + b * x[r5, c]
            _store_accumulators(out, i, column, (a0, a1, a2, a3, a4, a5))
            if HAS_AVX512:
                _store_accumulators(out, i, column + LANES, (b0, b1, b2, b3, b4, b5))


@compile_inline
def _store_accumulators(out: Array, row: int, column: int, vectors: tuple[object, ...]) -> None:
    for offset in range(6):
        store_vector(out, row + offset, column, vectors[offset])
