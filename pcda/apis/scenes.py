"""The table, clouds, pictures and crops of `pcda extract` and `pcda predict --scenes`."""

import csv
import io
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pcda.apis.prediction_table import format_path
from pcda.errors import PcdaError, require
from pcda.geometry.units import Unit
from pcda.instances import SceneObject, SceneResult
from pcda.instances.graph import Array
from pcda.io.cameras import CameraFile
from pcda.io.discovery import decode_path
from pcda.io.readers import Columns
from pcda.io.readers.las_scenes import LAS_SUFFIXES
from pcda.io.scene_discovery import find_scene_files
from pcda.io.scene_writers import write_las_copy, write_ply_chunks
from pcda.io.scenes import Scene, read_masks, read_scene
from pcda.utils.atomic import write_atomic
from pcda.utils.escaping import escape_csv_cell, format_csv_row
from pcda.utils.logging import print_log
from pcda.utils.outputs import open_output_path, write_output
from pcda.visualization.scenes import (
    PICTURE_SIGNATURE,
    build_instance_palette,
    encode_picture,
    render_scene,
)

OBJECT_COLUMNS = [
    "instance", "center_x", "center_y", "center_z", "size_x", "size_y", "size_z", "point_count",
]  # fmt: skip
GENERATED_COLUMN_PATTERN = re.compile(r"p\(.*\)|novelty|q[xyzw]|t[xyz]|fitness|crop|cloud")
CROP_NAME_PATTERN = re.compile(r"(.*)\.object\d+\.ply", re.DOTALL)
PLY_NAME_PATTERN = re.compile(r"\w+", re.ASCII)


@dataclass(frozen=True)
class SceneReader:
    """Finds and reads scene files.

    Attributes:
        camera: The intrinsics of depth images.
        unit: The unit of clouds and of floating-point depths.
        columns: The column names of text tables and arrays.
        masks: A directory with a detector's masks for each depth image.
    """

    camera: CameraFile | None = None
    unit: Unit | None = None
    columns: Columns = None
    masks: Path | None = None

    def find_files(self, input_paths: Sequence[str | Path]) -> dict[str, Path]:
        """Return the scene files among `input_paths`, by output name."""
        require(
            self.masks is None or self.masks.is_dir(), f"--masks {self.masks} is not a directory."
        )
        return find_scene_files(input_paths, self.camera is not None, self.masks)

    def read_file(self, path: Path) -> Scene:
        """Read one scene, with its masks."""
        scene = read_scene(path, self.camera, self.unit, self.columns)
        return scene.attach_masks(read_masks(self.masks, path)) if self.masks else scene


@dataclass(frozen=True)
class SceneWriter:
    """Writes the results of scenes.

    Attributes:
        table_path: The CSV file. Clouds and pictures go to the directory named after its stem.
        classes: The class names, if the objects are classified.
        column_names: The keys of the objects' `columns` to write.
        crops_directory: The directory that receives one PLY file per object.
        overwrite: Whether to replace existing files without a check or a backup.
    """

    table_path: Path
    classes: Sequence[str] = ()
    column_names: Sequence[str] = ()
    crops_directory: Path | None = None
    overwrite: bool = False

    @property
    def leading_columns(self) -> list[str]:
        """The columns that identify a table of this kind."""
        return ["file", *(["label", "confidence"] if self.classes else []), *OBJECT_COLUMNS]

    @property
    def header(self) -> list[str]:
        """All columns of the table."""
        crop_columns = ["crop"] if self.crops_directory else []
        return [*self.leading_columns, *self.column_names, "cloud", *crop_columns]

    def check_existing_table(self) -> None:
        """Raise if the existing table has user-added columns, which replacing it would lose."""
        if self.overwrite or not self.table_path.exists():
            return
        with self.table_path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            names = [name for name in next(csv.reader(file), []) if name not in self.header]
        user_columns = [name for name in names if not GENERATED_COLUMN_PATTERN.fullmatch(name)]
        require(
            not user_columns,
            f"{self.table_path} has user-added columns: {', '.join(user_columns)}. "
            "Choose another --out, or replace the file with --overwrite.",
        )

    def write_scene(self, name: str, path: Path, result: SceneResult) -> list[list[object]]:
        """Write the files of one scene.

        Args:
            name: The scene's unique output name.
            path: The scene's file.
            result: Its objects.

        Returns:
            The rows of the table.
        """
        crop_paths = self._write_crops(name, result) if self.crops_directory else {}
        cloud_path = self.table_path.with_suffix("") / f"{name}.instances.ply"
        self._write_clouds(cloud_path, path, result)
        picture = encode_picture(render_scene(result, self.classes))
        signature = PICTURE_SIGNATURE.encode()
        write_output(cloud_path.with_suffix(".png"), picture, signature, self.overwrite)
        rows = []
        for item in result.objects:
            paths = [cloud_path, *([crop_paths[item.instance]] if crop_paths else [])]
            rows.append([format_path(path), *self._format_object(item), *map(format_path, paths)])
        return rows

    def _format_object(self, item: SceneObject) -> list[object]:
        cells: list[object] = []
        if self.classes:
            cells += [escape_csv_cell(item.label or ""), f"{item.confidence or 0:.4f}"]
        cells += [item.instance, *(f"{value:.12g}" for value in item.center.round(8))]
        cells += [*(f"{value:.6g}" for value in item.size), len(item.indices)]
        values = [item.columns.get(name) for name in self.column_names]
        return cells + ["" if value is None else f"{value:.6f}" for value in values]

    def _write_clouds(self, cloud_path: Path, source_path: Path, result: SceneResult) -> None:
        palette = build_instance_palette(result, self.classes)
        class_indices = np.full(len(palette), -1, np.int16)
        for item in result.objects:
            if item.label in self.classes:
                class_indices[item.instance] = self.classes.index(item.label)

        def get_labels(rows: slice) -> Mapping[str, Array]:
            instances = result.instances[rows]
            classes = {"class": class_indices[instances]} if self.classes else {}
            return {"instance": instances, **classes}

        def get_colors_and_labels(rows: slice) -> Mapping[str, Array]:
            red, green, blue = palette[result.instances[rows]].T
            labels = get_labels(rows)
            # By default, CloudCompare loads only the fields with this prefix, which it strips.
            copies = {f"scalar_{name}": values for name, values in labels.items()}
            return {"red": red, "green": green, "blue": blue, **labels, **copies}

        with (
            open_output_path(cloud_path, b"ply", self.overwrite) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            write_ply_chunks(file, result.scene.output_points, get_colors_and_labels)
        if (suffix := source_path.suffix.lower()) in LAS_SUFFIXES:
            with (
                open_output_path(cloud_path.with_suffix(suffix), b"LASF", self.overwrite) as path,
                path.open("w+b") as las_file,
            ):
                write_las_copy(las_file, source_path, get_labels)

    @cached_property
    def _existing_crops(self) -> dict[str, list[Path]]:
        """The crops of earlier commands, by scene name."""
        assert self.crops_directory is not None
        paths: dict[str, list[Path]] = {}
        for path in self.crops_directory.iterdir():
            if match := CROP_NAME_PATTERN.fullmatch(path.name):
                paths.setdefault(match[1], []).append(path)
        return paths

    def _write_crops(self, name: str, result: SceneResult) -> dict[int, Path]:
        """Write each object. A backup would be read as another object, so there is none."""
        directory = self.crops_directory
        assert directory is not None
        directory.mkdir(parents=True, exist_ok=True)
        paths = {
            item.instance: directory / f"{name}.object{item.instance}.ply"
            for item in result.objects
        }
        stale = set(self._existing_crops.get(name, ()))
        for item in result.objects:
            path = paths[item.instance]
            if path in stale and path.read_bytes() == _encode_crop(result.scene, item):
                stale.remove(path)
        require(
            self.overwrite or not stale,
            f"{directory} has different crops of this scene, to which labels may refer. Choose "
            "another --crops, or replace them with --overwrite.",
        )
        for path in stale:
            path.unlink()
        for item in result.objects:
            if not paths[item.instance].exists():
                write_atomic(paths[item.instance], _encode_crop(result.scene, item))
        return paths


def _encode_crop(scene: Scene, item: SceneObject) -> bytes:
    names = [name for name in scene.fields if PLY_NAME_PATTERN.fullmatch(name)]
    names = [name for name in names if name not in ("x", "y", "z")]

    def get_fields(rows: slice) -> Mapping[str, Array]:
        return {name: scene.fields[name][item.indices[rows]] for name in names}

    buffer = io.BytesIO()
    write_ply_chunks(buffer, scene.points[item.indices], get_fields)
    return buffer.getvalue()


def process_scene_files(
    process_scene: Callable[[Scene], SceneResult],
    input_paths: Sequence[str | Path],
    reader: SceneReader,
    writer: SceneWriter,
) -> int:
    """Process scene files, and write one CSV row for each object. Failed scenes are skipped.

    Args:
        process_scene: Finds the objects of a scene, like an `InstanceExtractor`.
        input_paths: Files, or directories that are searched recursively.
        reader: The input options.
        writer: The output options.

    Returns:
        The number of scenes that failed.
    """
    table_path = writer.table_path
    require(table_path.suffix.lower() == ".csv", f"--out must end in .csv, not {table_path}.")
    paths = reader.find_files(input_paths)
    error_count = object_count = 0
    signature = ",".join(writer.leading_columns).encode()
    with (
        open_output_path(table_path, signature, writer.overwrite) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer.check_existing_table()
        file.write(format_csv_row(writer.header))
        for name, path in tqdm(paths.items(), unit="scene", disable=None):
            try:
                rows = writer.write_scene(name, path, process_scene(reader.read_file(path)))
            except PcdaError as error:
                tqdm.write(f"Error: {decode_path(path)}: {error}", sys.stderr)
                error_count += 1
                continue
            file.writelines(map(format_csv_row, rows))
            object_count += len(rows)
        require(error_count < len(paths), f"Every scene failed, so {table_path} was not written.")
    failure_note = f" {error_count:,} scene(s) failed." if error_count else ""
    print_log(
        f"Wrote {object_count:,} objects of {len(paths) - error_count:,} scene(s) to {table_path}, "
        f"and labeled clouds and pictures to {table_path.with_suffix('')}.{failure_note}"
    )
    return error_count
