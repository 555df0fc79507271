"""Matrix products and mixed precision.

On a CPU with AVX-512, large products run in oneDNN as 1x1 convolutions, which on AMD processors is
twice as fast as the BLAS behind `torch.mm`. With only AVX2, oneDNN is no faster, and its weight
gradient is three times slower.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

_IS_ONEDNN_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# The minimum number of multiplications for oneDNN. Below it, the setup cost dominates.
MIN_ONEDNN_MULTIPLICATIONS = 2**23 if _IS_ONEDNN_FASTER else torch.inf
# Other processors emulate bfloat16, which is slower than float32.
CPU_SUPPORTS_BF16 = torch.cpu._is_avx512_bf16_supported()
# Inputs with fewer channels are coordinates, which need float32 and take little time.
MIN_BF16_WIDTH = 8
# Dilation has no effect on a 1x1 kernel, but it makes single-threaded torch select oneDNN.
_DILATION = 2
_is_tf32_enabled = False  # set by `use_tf32`


def is_exporting() -> bool:
    """Return whether `torch.export` is tracing.

    In torch 2.11, `torch.compiler.is_exporting()` is also true under `torch.compile`.
    """
    return torch.compiler._is_exporting_flag


def _should_use_onednn(x: Tensor, output_width: int) -> bool:
    is_supported = x.is_cpu and x.dtype == torch.float32 and not is_exporting()
    return is_supported and x.numel() * output_width >= MIN_ONEDNN_MULTIPLICATIONS


def _view_as_image(x: Tensor) -> Tensor:
    """View `[..., C]` as one channels-last image of shape `[1, C, rows, 1]`."""
    return x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)


def upcast_to_fp32(x: Tensor) -> Tensor:
    """Convert `x` to float32 if it is bfloat16, and otherwise return it unchanged."""
    return x.float() if x.dtype == torch.bfloat16 else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ weight.T + bias`.

    Under autocast, the product runs in bfloat16 if `C >= MIN_BF16_WIDTH`. The result is converted
    back, so that batch statistics and pooling use float32.

    Args:
        x: Features, shape `[..., C]`.
        weight: The weight, shape `[D, C]`.
        bias: An optional bias, shape `[D]`.

    Returns:
        Features, shape `[..., D]`.
    """
    return upcast_to_fp32(compute_product(x, weight, bias))


def compute_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `linear(x, weight, bias)` without converting a bfloat16 result to float32."""
    use_bf16 = is_bf16_enabled(x)
    if use_bf16 and x.shape[-1] < MIN_BF16_WIDTH:
        with autocast(x, use_bf16=False):
            return compute_product(x.to(weight.dtype), weight, bias)
    if not use_bf16 and _should_use_onednn(x, len(weight)):
        image = functional.conv2d(
            _view_as_image(x), weight.contiguous()[..., None, None], bias, dilation=_DILATION
        )
        return image.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    with suspend_tf32() if x.shape[-1] < MIN_BF16_WIDTH else nullcontext():
        return functional.linear(x, weight, bias)


def cast_operand(x: Tensor) -> Tensor:
    """Cast `x` to the data type that `linear` would use, so that several products cast it once."""
    return x.bfloat16() if is_bf16_enabled(x) and x.shape[-1] >= MIN_BF16_WIDTH else x


def matmul_fp32(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right` with autocast and TF32 disabled, as coordinates require.

    Args:
        left: Matrices, shape `[..., N, C]`.
        right: Matrices, shape `[..., C, D]`.

    Returns:
        The product in the data type of `left`, shape `[..., N, D]`.
    """
    with autocast(left, use_bf16=False), suspend_tf32():
        return left @ right.to(left.dtype)


def sum_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """Sum the outer products of corresponding rows, as in a linear layer's weight gradient.

    Args:
        left: Rows, shape `[..., D]`.
        right: Rows, shape `[..., C]`.

    Returns:
        The sum, shape `[D, C]`.
    """
    shape = (left.shape[-1], right.shape[-1], 1, 1)
    if _should_use_onednn(right, shape[0]) and not is_bf16_enabled(right):
        image, grad_image = _view_as_image(right), _view_as_image(left)
        return conv2d_weight(image, shape, grad_image, dilation=_DILATION)[..., 0, 0]
    return upcast_to_fp32(left.flatten(0, -2).T @ right.flatten(0, -2))


def is_bf16_enabled(like: Tensor) -> bool:
    """Return whether autocast is enabled for the device of `like`."""
    return torch.is_autocast_enabled("cuda" if like.is_cuda else "cpu")


def autocast(like: Tensor, use_bf16: bool) -> torch.autocast:
    """Create a context manager that enables or disables bfloat16 autocast.

    Args:
        like: A tensor on the device to configure.
        use_bf16: Whether to enable autocast. It stays disabled on a CPU that emulates bfloat16.

    Returns:
        The `torch.autocast` context manager.
    """
    enabled = use_bf16 and (like.is_cuda or CPU_SUPPORTS_BF16)
    return torch.autocast("cuda" if like.is_cuda else "cpu", torch.bfloat16, enabled=enabled)


@contextmanager
def use_tf32(enabled: bool) -> Iterator[None]:
    """Select the precision of float32 matrix products on a GPU, within a `with` block.

    Args:
        enabled: Whether products use TensorFloat-32, which rounds their operands to 10 bits of
            mantissa. Products of coordinates and the neighbor search always use float32.
    """
    global _is_tf32_enabled
    was_enabled, previous_precision = _is_tf32_enabled, torch.get_float32_matmul_precision()
    _is_tf32_enabled = enabled
    torch.set_float32_matmul_precision("high" if enabled else "highest")
    try:
        yield
    finally:
        _is_tf32_enabled = was_enabled
        torch.set_float32_matmul_precision(previous_precision)


def suspend_tf32() -> AbstractContextManager[None]:
    """Create a context manager that undoes `use_tf32`. `torch.compile` cannot trace that."""
    if _is_tf32_enabled and not torch.compiler.is_compiling():
        return use_tf32(False)
    return nullcontext()
