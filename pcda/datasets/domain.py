"""The interface of a domain: a collection of clouds, each with a split and optional labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pcda.geometry.axes import Axis
from pcda.io.raw_cloud import RawCloud

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class SampleInfo:
    """The metadata of one cloud, and a function that reads it.

    Attributes:
        name: An identifier that is unique within the domain.
        split: "train", "val" or "test".
        label: The class name, or "" if the cloud has none.
        up: The up axis of the raw coordinates.
        fingerprint: A string that changes whenever the result of `read` may change.
        read: Reads the raw cloud.
    """

    name: str
    split: str
    label: str
    up: Axis
    fingerprint: str
    read: Callable[[], RawCloud]


class Domain(ABC):
    """The base class of the `DATASETS` registry. A subclass lists its samples for the cache.

    Attributes:
        path: The directory, or for generated data a name.
        layout: The expected file layout, for error messages.
        has_parts: Whether the labels are per point.
        in_memory: Whether the data has no files, and so gets a temporary cache.
        up: The default up axis.
        channels: The names of the columns of `RawCloud.channels`.
    """

    path: Path
    layout = ""
    has_parts = False
    in_memory = False
    up: Axis = "z"
    channels: Sequence[str] = ()

    @abstractmethod
    def entries(self) -> list[SampleInfo]:
        """Return every sample. The order determines the validation split."""

    def settings(self) -> object:
        """Return the options that affect reading, as JSON data. They are part of the cache key."""
        return None


def compute_file_fingerprint(path: Path) -> str:
    """Return a file's size, mtime and ctime. The ctime detects edits that preserve the others."""
    status = path.stat() if path.exists() else path.lstat()  # A broken symlink fails when read.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
