"""The outputs of `pcda predict`: a CSV table and, for segmentation, colored PLY files."""

import csv
import math
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pcda.clouds import OOD_CLASS_NAME
from pcda.errors import PcdaError, require
from pcda.inference.inferencer import Inferencer
from pcda.inference.result import POSE_COLUMNS, Result
from pcda.io.discovery import decode_path, find_cloud_files
from pcda.io.writers import write_ply
from pcda.utils.escaping import escape_csv_cell, format_csv_row
from pcda.utils.logging import print_log
from pcda.utils.outputs import open_output_path
from pcda.visualization.colors import get_part_colors

LEADING_COLUMNS = ["file", "label", "confidence"]
GENERATED_COLUMN_PATTERN = re.compile(r"parts|novelty|q[xyzw]|t[xyz]|fitness|p\(.*\)")
GENERATED_PLY_PATTERN = re.compile(r"\.parts(\.\d+)?\.ply$")


def _list_jobs(input_paths: Sequence[str], output_directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each input file with a unique path for its segmented PLY output."""
    used_names: set[str] = set()
    for path in map(Path, dict.fromkeys(input_paths)):
        is_directory = path.is_dir()
        for file in find_cloud_files(path) if is_directory else [path]:
            in_output_directory = is_directory and output_directory.name in file.parts
            if in_output_directory and GENERATED_PLY_PATTERN.search(file.name):
                continue  # the output of a previous call
            name = stem = str(file.relative_to(path) if is_directory else file.name)
            suffix_number = 1
            while name.lower() in used_names:
                suffix_number += 1
                name = f"{stem}.{suffix_number}"
            used_names.add(name.lower())
            yield file, output_directory / f"{name}.parts.ply"


def _write_segmented_ply(path: Path, result: Result, overwrite: bool) -> None:
    assert result.parts is not None and result.points is not None
    part_indices = np.where(result.parts < 0, -1, result.probabilities.argmax(1))
    colors = (get_part_colors(part_indices) * 255).round().astype(np.uint8)
    fields = dict(zip(["red", "green", "blue"], colors.T, strict=True))
    fields.update(label=result.parts, confidence=result.probabilities.max(1))
    with open_output_path(path, b"ply", overwrite) as temporary_path:
        write_ply(temporary_path, result.points, fields)


def _build_header(inferencer: Inferencer) -> list[str]:
    if inferencer.is_segmentation:
        return [*LEADING_COLUMNS, "parts"]
    ood_columns = ["novelty"] if inferencer.network.calibration.ood_detector else []
    class_columns = [f"p({name})" for name in inferencer.classes]
    pose_columns = POSE_COLUMNS if inferencer.verifier else []
    return [*LEADING_COLUMNS, *class_columns, *ood_columns, *pose_columns]


def _check_no_user_columns(output_path: Path) -> None:
    """Raise if the existing table has user-added columns, which replacing it would lose."""
    with output_path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        names = next(csv.reader(file), [])[len(LEADING_COLUMNS) :]
    user_columns = [name for name in names if not GENERATED_COLUMN_PATTERN.fullmatch(name)]
    require(
        not user_columns,
        f"{output_path} has user-added columns: {', '.join(user_columns)}. "
        "Choose another --out, or replace the file with --overwrite.",
    )


def predict_files(
    inferencer: Inferencer, input_paths: Sequence[str], output_path: Path, overwrite: bool = False
) -> int:
    """Predict on files, and write one CSV row for each. Unreadable files are reported and skipped.

    Args:
        inferencer: The inferencer to predict with.
        input_paths: Files, or directories that are searched recursively.
        output_path: The CSV file. Segmented clouds go to the directory named after its stem.
        overwrite: Whether to replace existing files that pcda did not write, or that were edited.

    Returns:
        The number of files that could not be read.
    """
    require(output_path.suffix.lower() == ".csv", f"--out must end in .csv, not {output_path}.")
    jobs = list(_list_jobs(input_paths, output_path.with_suffix("")))
    require(jobs, f"There are no clouds or meshes in {', '.join(input_paths)}.")
    error_count = rejected_count = 0
    signature = ",".join(LEADING_COLUMNS).encode()
    with (
        open_output_path(output_path, signature, overwrite) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        if output_path.exists() and not overwrite:
            _check_no_user_columns(output_path)
        file.write(format_csv_row(_build_header(inferencer)))
        results = inferencer.each([path for path, _ in jobs])
        for path, ply_path in tqdm(jobs, unit="file", disable=None):
            if isinstance(result := next(results), PcdaError):
                tqdm.write(f"Error: {result}", sys.stderr)
                error_count += 1
                continue
            row = [format_path(path), escape_csv_cell(result.label), f"{result.confidence:.4f}"]
            if inferencer.is_segmentation:
                _write_segmented_ply(ply_path, result, overwrite)
                row.append(format_path(ply_path))
            else:
                row += [f"{probability:.4f}" for probability in result.probabilities.tolist()]
            if result.novelty is not None:
                row.append(f"{result.novelty:.4f}")
            if inferencer.verifier:
                values = result.get_pose_values()
                row += ["" if math.isnan(value) else f"{value:.6f}" for value in values]
            rejected_count += result.label == OOD_CLASS_NAME
            file.write(format_csv_row(row))
            del result  # frees a segmented file's arrays before the next file is read
        require(
            error_count < len(jobs), f"No file could be read, so {output_path} was not written."
        )
    failure_note = f"; {error_count:,} failed." if error_count else ""
    print_log(f"Wrote {len(jobs) - error_count:,} predictions to {output_path}{failure_note}")
    if rejected_count and inferencer.verifier:
        print_log(f"{rejected_count:,} of them are {OOD_CLASS_NAME!r}, because no model fits them.")
    elif rejected_count and inferencer.network.calibration.ood_detector:
        print_log(
            f"{rejected_count:,} of them are {OOD_CLASS_NAME!r}, because their OOD score is above "
            "the threshold. Use --reject to change or disable it."
        )
    return error_count


def format_path(path: Path) -> str:
    """Format a path as a CSV cell. It is decoded only if it is not printable."""
    text = str(path) if str(path).isprintable() else decode_path(path)
    return escape_csv_cell(text, guard="./")
