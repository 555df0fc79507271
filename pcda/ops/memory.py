"""Allocation of large CPU tensors in huge pages, which avoids a page fault for every 4 KiB."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

MIN_HUGE_PAGE_BYTES = 2**22  # from this size, NumPy requests huge pages on Linux; torch never does
CACHE_LINE_BYTES = 64


def allocate_tensor(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """Allocate an uninitialized tensor, as `like.new_empty` does.

    Args:
        like: The tensor that determines the device and the default data type.
        shape: The shape of the result.
        dtype: The data type of the result.

    Returns:
        A contiguous tensor, whose storage NumPy allocates if it is large and on the CPU.
    """
    dtype = dtype or like.dtype
    byte_count = math.prod(shape) * dtype.itemsize
    if not like.is_cpu or byte_count < MIN_HUGE_PAGE_BYTES or torch.compiler.is_compiling():
        return like.new_empty(shape, dtype=dtype)
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    storage = torch.from_numpy(buffer[offset : offset + byte_count]).untyped_storage()
    return like.new_empty(0, dtype=dtype).set_(storage, 0, shape)  # type: ignore[call-overload]


class _Concatenate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.widths = [tensor.shape[-1] for tensor in tensors]
        output = allocate_tensor(tensors[0], [*tensors[0].shape[:-1], sum(ctx.widths)])
        for tensor, end in zip(tensors, accumulate(ctx.widths), strict=True):
            output[..., end - tensor.shape[-1] : end] = tensor
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad.split(ctx.widths, -1)


def concat_features(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors along the channel dimension.

    Args:
        tensors: Tensors of shapes `[..., C_i]`.

    Returns:
        A tensor of shape `[..., sum(C_i)]`.
    """
    if torch.compiler.is_compiling() or sum(x.nbytes for x in tensors) < MIN_HUGE_PAGE_BYTES:
        return torch.cat(list(tensors), -1)
    return _Concatenate.apply(*tensors)
