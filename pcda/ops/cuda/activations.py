"""Triton kernels that fuse batch norm's affine transform with LeakyReLU."""

import triton
import triton.language as tl
from torch import Tensor

from pcda.ops.cuda.launch import count_row_tiles, launch_row_kernel, locate_tile, store_sums


@triton.jit
def _apply_activation_kernel(
    x: tl.tensor,
    center: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    slope: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    _, c, offsets, mask = locate_tile(row_count, WIDTH, ROWS, COLUMNS)
    centered = tl.load(x + offsets, mask, 0.0) - tl.load(center + c, c < WIDTH, 0.0)
    y = centered * tl.load(scale + c, c < WIDTH, 0.0) + tl.load(shift + c, c < WIDTH, 0.0)
    tl.store(out + offsets, tl.where(y > 0, y, y * slope), mask)


@triton.jit
def _apply_activation_backward_kernel(
    x: tl.tensor,
    center: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    slope: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    sums: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    _, c, offsets, mask = locate_tile(row_count, WIDTH, ROWS, COLUMNS)
    centered = tl.load(x + offsets, mask, 0.0) - tl.load(center + c, c < WIDTH, 0.0)
    gain = tl.load(scale + c, c < WIDTH, 0.0)
    y = centered * gain + tl.load(shift + c, c < WIDTH, 0.0)
    grad_affine = tl.load(grad + offsets, mask, 0.0) * tl.where(y > 0, 1.0, slope)
    tl.store(grad_x + offsets, grad_affine * gain, mask)
    store_sums(sums, grad_affine * centered, grad_affine, c, WIDTH)


def apply_activation(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> Tensor:
    """Implement `portable.apply_activation` with a Triton kernel."""
    out = x.new_empty(x.shape)
    launch_row_kernel(_apply_activation_kernel, x, center, scale, shift, slope, out)
    return out


def apply_activation_backward(
    x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Implement `portable.apply_activation_backward` with a Triton kernel."""
    grad_x, sums = x.new_empty(x.shape), x.new_empty(count_row_tiles(x), 2, x.shape[-1])
    launch_row_kernel(
        _apply_activation_backward_kernel, x, center, scale, shift, slope, grad, grad_x, sums
    )
    return grad_x, sums[:, 0].sum(0), sums[:, 1].sum(0)
