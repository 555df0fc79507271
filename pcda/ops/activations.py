"""Autograd functions that fuse LeakyReLU with the preceding operation."""

from typing import Any

import torch
from torch import Tensor

from pcda.ops import library


class AffineLeakyReLU(torch.autograd.Function):
    """Compute `leaky_relu((x - center) * scale + shift, slope)` for `x` of shape `[..., C]`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, center: Tensor, scale: Tensor, shift: Tensor, slope: float
    ) -> Tensor:
        ctx.slope = slope
        ctx.save_for_backward(x, center, scale, shift)
        return library.apply_activation(x, center, scale, shift, slope)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, center, scale, shift = ctx.saved_tensors
        grad_x, grad_scale, grad_shift = library.apply_activation_backward(
            x, center, scale, shift, ctx.slope, grad
        )
        return grad_x, -grad_shift * scale, grad_scale, grad_shift, None


class EdgeLeakyReLU(torch.autograd.Function):
    """Compute `leaky_relu(a[neighbor] + b[point], slope)` for every edge, shape `[B, N, k, C]`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, graph: Tensor, slope: float) -> Tensor:
        ctx.slope = slope
        ctx.save_for_backward(a, b, graph)
        return library.expand_edges(a, b, graph, slope)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b, graph = ctx.saved_tensors
        return *library.expand_edges_backward(a, b, graph, ctx.slope, grad), None, None
