"""Backend selection: Numba kernels on a CPU, Triton kernels on a GPU, or portable torch code."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Literal, get_args

import torch
from torch import Tensor

from pcda.errors import format_suggestion, require
from pcda.ops import cpu, portable
from pcda.utils.logging import print_warning

Backend = Literal["auto", "portable", "triton"]
_selected_backend: Backend = "auto"
_gpu_kernels: ModuleType | None = None  # loaded on first use


def _can_compile_python_extension() -> bool:
    """Check that the C compiler that Triton would select can include `Python.h`."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or "clang"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # for Debian
    command = [compiler, "-E", "-I", sysconfig.get_paths(scheme)["include"], "-"]
    try:
        subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def _is_triton_supported() -> bool:
    """Check for Triton, an Ampere or newer GPU, and the tools that build Triton's launchers."""
    if not (torch.version.cuda and importlib.util.find_spec("triton")):
        return False
    if not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] < 8:
        return False
    if not _can_compile_python_extension():
        print_warning(
            "Triton needs a C compiler and Python's headers, so the slower portable backend is "
            "used. To enable Triton, install both (gcc and python3-dev on Debian and Ubuntu)."
        )
        return False
    return True


def _has_triton_kernels() -> bool:
    """Load the GPU kernels on the first call, so that importing pcda does not initialize CUDA."""
    global _gpu_kernels
    if _gpu_kernels is None:
        is_supported = _is_triton_supported()
        _gpu_kernels = importlib.import_module("pcda.ops.cuda") if is_supported else portable
    return _gpu_kernels is not portable


def get_kernels(device: torch.device, dtype: torch.dtype) -> ModuleType:
    """Return the module that implements the primitives under the selected backend.

    Args:
        device: The device of the operands.
        dtype: The data type of the operands.

    Returns:
        `pcda.ops.cpu`, `pcda.ops.cuda` or `pcda.ops.portable`.
    """
    if _selected_backend == "portable":
        return portable
    if _selected_backend == "triton" or (device.type == "cuda" and _has_triton_kernels()):
        assert _gpu_kernels is not None
        if dtype == torch.float32 and device.type == _gpu_kernels.DEVICE:
            return _gpu_kernels
    return cpu if device.type == "cpu" and dtype in (torch.float32, torch.float64) else portable


def get_primitives(operand: Tensor) -> ModuleType:
    """Return `get_kernels` for a tensor, or the portable primitives if autograd is recording.

    Primitives run inside autograd functions, where gradient mode is enabled only under
    `create_graph=True`. The portable primitives are differentiable, which gives second derivatives.

    Args:
        operand: The first operand of the primitive.

    Returns:
        The module that implements the primitives.
    """
    return portable if torch.is_grad_enabled() else get_kernels(operand.device, operand.dtype)


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    """Select the backend of all operators within a `with` block.

    Args:
        backend: "auto" selects Numba on a CPU, Triton on a supported GPU, and otherwise portable
            torch code. "portable" and "triton" force that backend.
    """
    global _selected_backend, _gpu_kernels
    valid_backends = get_args(Backend)
    require(
        backend in valid_backends,
        f"Unknown backend {backend!r}. {format_suggestion(str(backend), valid_backends)}",
    )
    if backend == "triton":
        _gpu_kernels = importlib.import_module("pcda.ops.cuda")
    previous_backend, _selected_backend = _selected_backend, backend
    try:
        yield
    finally:
        _selected_backend = previous_backend
