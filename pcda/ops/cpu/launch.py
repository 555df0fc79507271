"""Compilation and launch of Numba kernels, on tensor memory and with torch's thread count."""

import contextlib
import functools
import os
import threading
import types
from collections.abc import Callable
from typing import Any

import numba
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
compile_inline = numba.njit(inline="always")
_is_forked = False
# Numba's workqueue threading layer, its default on macOS, aborts on concurrent kernel launches.
_workqueue_lock = threading.Lock()
_thread_state = threading.local()  # Numba's thread count is local to each calling thread


def _disable_threads_after_fork() -> None:
    """Run serially in a forked child, where OpenMP would deadlock torch and abort Numba."""
    global _is_forked
    _is_forked = True
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_threads_after_fork)


def compile_function(function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    """Compile a function with Numba on its first call, and cache the machine code on disk.

    Args:
        function: A function of NumPy arrays and scalars.
        parallel: Whether `prange` loops run on several threads.

    Returns:
        The Numba dispatcher.
    """
    dispatcher = numba.njit(parallel=parallel, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # raised if no cache directory is writable
        dispatcher.enable_caching()
    return dispatcher


def _compile_serial(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a serial copy under another name, because Numba's cache key ignores `parallel`."""
    copy = types.FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__qualname__}_serial"
    return compile_function(copy)


def _sync_thread_count() -> None:
    _thread_state.thread_count = thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != thread_count:  # initializing Numba resets the shared OpenMP pool
        torch.set_num_threads(thread_count)


def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a parallel kernel.

    Args:
        function: A function with a `prange` loop, which writes its results into its arguments.

    Returns:
        A thread-safe launcher that accepts contiguous CPU tensors as well as NumPy arrays.
    """
    dispatcher = compile_function(function, parallel=True)
    get_serial_dispatcher = functools.cache(_compile_serial)

    @functools.wraps(function)
    def launch_kernel(*args: Any) -> None:
        arrays = [arg.detach().numpy() if isinstance(arg, Tensor) else arg for arg in args]
        if _is_forked:
            get_serial_dispatcher(function)(*arrays)
            return
        if getattr(_thread_state, "thread_count", None) != torch.get_num_threads():
            _sync_thread_count()
        is_thread_safe = numba.threading_layer() != "workqueue"
        with contextlib.nullcontext() if is_thread_safe else _workqueue_lock:
            dispatcher(*arrays)

    return launch_kernel


def to_matrix(tensor: Tensor) -> Array:
    """Convert a tensor to a C-contiguous NumPy matrix.

    Args:
        tensor: A CPU tensor, shape `[..., C]`.

    Returns:
        An array of shape `[rows, C]`, which shares memory with `tensor` if that is contiguous.
    """
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)  # `load_vector` converts it to float32
    return tensor.contiguous().numpy(force=True).reshape(-1, tensor.shape[-1])
