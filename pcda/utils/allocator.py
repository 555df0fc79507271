"""Tuning of glibc's memory allocator for training."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # parameter numbers from <malloc.h>


def retain_freed_memory() -> None:
    """Make glibc reuse freed memory instead of returning it to the operating system.

    This avoids page faults on the tensors of every training step. The setting is process-wide, so
    it is applied when a run starts and not when pcda is imported.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**30)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
