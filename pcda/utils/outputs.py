"""Writing of command outputs, with locking and protection of existing files."""

import filecmp
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from pcda.errors import PcdaError, require
from pcda.utils.atomic import atomic_path

SIGNATURE_SEARCH_BYTES = 4096  # a signature must occur within this many bytes of the file's start


def check_output(path: Path, signature: bytes, overwrite: bool) -> None:
    """Raise `PcdaError` if writing to `path` would replace a file from another program.

    Args:
        path: The output file.
        signature: Bytes that occur near the start of every file that the command writes.
        overwrite: Whether a file without the signature may be replaced.
    """
    require(not path.is_dir(), f"The output path {path} is a directory. Specify a file.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            has_signature = signature in file.read(SIGNATURE_SEARCH_BYTES)
        require(
            has_signature,
            f"{path} exists and does not have the format of this command's output. "
            "Specify another output path, or replace the file with --overwrite.",
        )


def back_up_file(path: Path) -> Path:
    """Copy a file to the first unused name of `stem.1.suffix`, `stem.2.suffix` and so on.

    Args:
        path: The file to copy.

    Returns:
        The path of the backup.
    """
    candidates = (path.with_suffix(f".{number}{path.suffix}") for number in count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    with atomic_path(backup_path) as temporary_path:
        shutil.copyfile(path, temporary_path)
    return backup_path


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold an inter-process lock on an output file.

    Args:
        path: The output file.

    Raises:
        PcdaError: If another command holds the lock.
    """
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise PcdaError(
            f"Another command is writing {path}. Specify another output path."
        ) from error
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows, the lock file is deleted on release
            Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def open_output_path(path: Path, signature: bytes, overwrite: bool = False) -> Iterator[Path]:
    """Lock and check an output file, and provide a temporary path as `atomic_path` does.

    A previous output with different content is backed up, because the user may have edited it or
    may be unable to reproduce it.

    Args:
        path: The output file.
        signature: The signature that `check_output` searches for.
        overwrite: Whether to replace an existing file without a check or a backup.

    Yields:
        The temporary path to write.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with lock_output(path):
        check_output(path, signature, overwrite)
        with atomic_path(path) as temporary_path:
            yield temporary_path
            is_protected = path.exists() and not overwrite
            if is_protected and not filecmp.cmp(path, temporary_path, shallow=False):
                backup_path = back_up_file(path)
                print(f"Backed up the previous {path} as {backup_path.name}", file=sys.stderr)


def write_output(path: Path, content: bytes, signature: bytes, overwrite: bool = False) -> None:
    """Write an output file through `open_output_path`.

    Args:
        path: The output file.
        content: The complete file content.
        signature: The signature that `check_output` searches for.
        overwrite: Whether to replace an existing file without a check or a backup.
    """
    with open_output_path(path, signature, overwrite) as temporary_path:
        temporary_path.write_bytes(content)
