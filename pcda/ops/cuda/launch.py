"""Launch functions and device functions that the Triton kernels share."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ROWS, TILE_COLUMNS = 16, 64


def launch_kernel(kernel: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Launch a Triton kernel on the device of its first argument.

    Args:
        kernel: The Triton kernel.
        grid: The number of programs along each axis.
        *args: The runtime arguments. Inputs are made contiguous; outputs must be contiguous.
        **constants: The compile-time constants and launch options.
    """
    with torch.cuda.device_of(args[0]):
        kernel[grid](*(a.contiguous() if isinstance(a, Tensor) else a for a in args), **constants)


# In host code, triton.cdiv and triton.next_power_of_2 are ten times slower than these functions.
def count_tiles(size: int, tile_size: int) -> int:
    """Return the number of tiles of `tile_size` elements that cover `size` elements."""
    return math.ceil(size / tile_size)


def round_up_to_power_of_two(value: int) -> int:
    """Return the smallest power of two that is at least `value`."""
    return 1 << (value - 1).bit_length()


def choose_block_size(size: int, max_size: int) -> int:
    """Round `size` up to a power of two from 16 to `max_size`, as `tl.dot` requires."""
    return max(16, min(max_size, round_up_to_power_of_two(size)))


def count_row_tiles(x: Tensor) -> int:
    """Return the number of row tiles in `x` of shape `[..., C]`."""
    return count_tiles(x.numel() // x.shape[-1], TILE_ROWS)


def launch_row_kernel(kernel: Any, x: Tensor, *args: Any, **constants: Any) -> None:
    """Launch a Triton kernel with one program for each tile of a matrix.

    Args:
        kernel: A kernel that takes `x`, `args`, the row count, `WIDTH`, `ROWS` and `COLUMNS`.
        x: The matrix, shape `[..., C]`.
        *args: The other runtime arguments.
        **constants: The other compile-time constants.
    """
    width = x.shape[-1]
    columns = choose_block_size(width, TILE_COLUMNS)
    grid = count_row_tiles(x), count_tiles(width, columns)
    tile = {"WIDTH": width, "ROWS": TILE_ROWS, "COLUMNS": columns}
    launch_kernel(kernel, grid, x, *args, x.numel() // width, **tile, **constants)


@triton.jit
def locate_tile(
    row_count: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> Any:
    """Return the row indices, column indices, element offsets and mask of this program's tile."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    mask = (rows < row_count)[:, None] & (columns < width)
    return rows, columns, rows[:, None] * width + columns, mask


@triton.jit
def store_sums(
    sums: tl.tensor,
    first_tile: tl.tensor,
    second_tile: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
) -> None:
    """Store the column sums of two tiles in `sums[program]`, for `sums` `[programs, 2, width]`."""
    pointers = sums + 2 * tl.program_id(0).to(tl.int64) * width + columns
    tl.store(pointers, tl.sum(first_tile, 0), columns < width)
    tl.store(pointers + width, tl.sum(second_tile, 0), columns < width)


def get_dot_precision() -> str:
    """Return the `tl.dot` precision that matches torch's setting. tf32x3 has float32 accuracy."""
    return "tf32x3" if torch.get_float32_matmul_precision() == "highest" else "tf32"


@triton.jit
def multiply_rows(
    left: tl.tensor,
    left_rows: tl.tensor,
    left_mask: tl.tensor,
    right: tl.tensor,
    right_rows: tl.tensor,
    right_mask: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Compute `left[left_rows] @ right[right_rows].T`, reading masked rows as zeros."""
    total = tl.zeros((left_rows.shape[0], right_rows.shape[0]), tl.float32)
    for start in range(0, WIDTH, BLOCK_K):
        c = start + tl.arange(0, BLOCK_K)
        mask = c < WIDTH
        a = tl.load(left + left_rows[:, None] * WIDTH + c, left_mask[:, None] & mask, 0.0)
        b = tl.load(right + right_rows[:, None] * WIDTH + c, right_mask[:, None] & mask, 0.0)
        if PRECISION == "bfloat16":
            total = tl.dot(a.to(tl.bfloat16), tl.trans(b.to(tl.bfloat16)), total)
        else:
            total = tl.dot(a, tl.trans(b), total, input_precision=PRECISION)
    return total
