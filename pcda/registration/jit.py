"""Numba compilation settings for the registration kernels."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
# The flags that assume finite values are omitted, because the kernels compare with infinity.
FASTMATH_FLAGS = {"arcp", "contract", "nsz", "reassoc"}


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` at its first call, without the GIL, and cache the result on disk."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=FASTMATH_FLAGS)(function)
    with contextlib.suppress(RuntimeError):  # No cache directory is writable.
        dispatcher.enable_caching()
    return dispatcher
