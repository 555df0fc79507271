"""Domains that store one cloud or mesh per file."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pcda.datasets.domain import Domain, SampleInfo, compute_file_fingerprint
from pcda.errors import require
from pcda.geometry.axes import Axis
from pcda.io.class_names import merge_class_spellings
from pcda.io.discovery import decode_path, find_cloud_files, list_directory
from pcda.io.raw_cloud import RawCloud
from pcda.io.readers import Columns, parse_column_names, read_shape
from pcda.registry import DATASETS

SPLIT_DIRECTORY_PATTERN = re.compile(
    r"(?:(?P<train>train|training)|(?P<test>test|testing)"
    r"|(?P<val>val|valid|validate|validation|eval|evaluation))(?:[ _-]?(?:set|data|split))?"
)
MAX_FILE_CLASSES = 1000


def _parse_split_name(directory_name: str) -> str | None:
    match = SPLIT_DIRECTORY_PATTERN.fullmatch(directory_name.strip().lower())
    return match.lastgroup if match else None


def _list_subdirectories(directory: Path) -> list[Path]:
    return (
        [Path(item) for item in list_directory(directory) if item.is_dir()]
        if directory.is_dir()
        else []
    )


def has_only_splits(directory: Path) -> bool:
    """Return whether `directory` has the segmentation layout: split directories only."""
    splits = _list_subdirectories(directory)
    return bool(splits) and all(
        _parse_split_name(path.name) and not _list_subdirectories(path) for path in splits
    )


@DATASETS.register_module()
class ClassFolder(Domain):
    """A classification domain with the layout `<class>/{train,test}/<files>`.

    The two levels may be swapped, and either may be omitted. A file outside any split directory
    is a training file, and a file outside any class directory is unlabeled.

    Args:
        path: The root directory.
        up: The up axis of the files.
        z_up_classes: Classes that are z-up, regardless of `up`.
        classes: Names for the sorted class directories, for benchmarks that label by index.
        channels: The fields to read in addition to the coordinates.
        columns: Names for the columns of tables and arrays, such as "id,x,y,z".
        class_per_file: Whether each file name is a class, if `path` has no subdirectories.
        outer_surface: Whether a mesh is sampled only where it is visible from outside, so that
            simulated views never show its inner faces. It is ignored with `channels`.
    """

    layout = "<class>/{train,test}/*.npy"

    def __init__(
        self,
        path: str,
        up: Axis = "z",
        z_up_classes: Sequence[str] = (),
        classes: Sequence[str] = (),
        channels: Sequence[str] = (),
        columns: Columns = None,
        class_per_file: bool = False,
        outer_surface: bool = False,
    ) -> None:
        self.class_per_file, self.outer_surface = class_per_file, outer_surface
        self.path, self.up, self.z_up_classes, self.classes = Path(path), up, z_up_classes, classes
        self.channels, self.columns = channels, parse_column_names(columns)

    def settings(self) -> object:
        return (self.columns, "outer") if self.outer_surface else self.columns

    def entries(self) -> list[SampleInfo]:
        files = find_cloud_files(self.path)
        require(files, f"{self.path} contains no clouds. Expected layout: {self.layout}")
        locations = [self.parse_relative_path(file.relative_to(self.path)) for file in files]
        if self.class_per_file and all(file.parent == self.path for file in files):
            require(
                len(files) <= MAX_FILE_CLASSES,
                f"{self.path} has no class directories, so each of its {len(files):,} files would "
                f"be a class. The limit is {MAX_FILE_CLASSES:,}. Expected layout: {self.layout}",
            )
            locations = [("train", decode_path(file.stem)) for file in files]
        names = merge_class_spellings([label for _, label in locations if label], self.path)
        directory_names = sorted(set(names.values()))
        if len(directory_names) == len(self.classes):
            names = {
                label: self.classes[directory_names.index(name)] for label, name in names.items()
            }
        return [
            SampleInfo(
                name=decode_path(file.relative_to(self.path).as_posix()),
                split=split,
                label=names.get(label, label),
                up="z" if label in self.z_up_classes else self.up,
                fingerprint=compute_file_fingerprint(file),
                read=partial(self.read_cloud, file),
            )
            for file, (split, label) in zip(files, locations, strict=True)
        ]

    def parse_relative_path(self, relative_path: Path) -> tuple[str, str]:
        """Return the split and the class name of a file, from its `relative_path`."""
        directory_names = relative_path.parts[:-1]
        splits = [split for name in directory_names if (split := _parse_split_name(name))]
        if relative_path.name == "coord.npy":  # Pointcept stores one directory per cloud.
            directory_names = directory_names[:-1]
        labels = [decode_path(name) for name in directory_names if not _parse_split_name(name)]
        return (splits or ["train"])[0], (labels or [""])[0]

    def read_cloud(self, file: Path) -> RawCloud:
        """Return the points and fields of `file`."""
        shape = read_shape(file, self.columns)
        cloud = shape.to_raw_cloud(channels=self.channels)
        if self.outer_surface and shape.faces is not None and not self.channels:
            from pcda.registration.surfels import sample_outer_points  # SciPy is slow to import.

            return cloud._replace(points=sample_outer_points(shape.points, shape.faces))
        return cloud


@DATASETS.register_module()
class PartFolder(ClassFolder):
    """A segmentation domain with the layout `{train,val,test}/<files>`.

    Each point has a part number, which is negative if it is unlabeled. A file without part numbers
    is unlabeled.

    Args:
        path: The root directory.
        up: The up axis of the files.
        label: The field or column with the part numbers. The default is one named `part` or
            `label`, or else an unnamed last column that is unambiguous.
        channels: The fields to read in addition to the coordinates.
        columns: Names for the columns of tables and arrays, such as "x,y,z,part".
    """

    layout = "{train,val,test}/*.npy"
    has_parts = True

    def __init__(
        self,
        path: str,
        up: Axis = "z",
        label: str | int | None = None,
        channels: Sequence[str] = (),
        columns: Columns = None,
    ) -> None:
        super().__init__(path, up, channels=channels, columns=columns)
        self.label = label

    def settings(self) -> object:
        return self.label, self.columns

    def parse_relative_path(self, relative_path: Path) -> tuple[str, str]:
        return super().parse_relative_path(relative_path)[0], ""

    def read_cloud(self, file: Path) -> RawCloud:
        shape = read_shape(file, self.columns, self.label)
        return shape.to_raw_cloud(shape.get_part_labels(self.label), self.channels)
