"""Atomic file writes, so that a crash or a full disk never leaves a truncated file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcda.errors import PcdaError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Provide a temporary path that atomically replaces `path` when the block succeeds.

    The temporary name is fixed, so the next write removes a file left by a killed process.
    Concurrent writers must therefore hold a lock.

    Args:
        path: The destination file.

    Yields:
        The temporary path, in the same directory as `path`.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise PcdaError(f"Cannot write {path}: {cause}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes) -> None:
    """Write a file atomically.

    Args:
        path: The destination file.
        content: The complete file content.
    """
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)
