"""Implement `pcda label`: select scans, append them to the label table, and write the page."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pcda.annotation import instructions
from pcda.annotation.candidates import Scan, deduplicate_scans, find_training_files, select_scans
from pcda.annotation.page import check_page_path, get_page_path
from pcda.annotation.page_content import LabelPageBuilder
from pcda.checkpoint.saved_run import SavedRun
from pcda.errors import PcdaError, require
from pcda.geometry.axes import Axis
from pcda.geometry.content_hash import compute_content_hash
from pcda.geometry.units import Unit
from pcda.inference.inferencer import Inferencer
from pcda.io.discovery import decode_path
from pcda.io.label_cells import FileFinder
from pcda.io.label_table import CHECK, HASH_COLUMN, TRAIN, LabelTable
from pcda.io.readers import Columns, read_shape
from pcda.utils.atomic import write_atomic
from pcda.utils.logging import print_log
from pcda.utils.outputs import open_output_path


def label(
    checkpoint: str | Path,
    folders: str | Path | Sequence[str | Path],
    count: int = 30,
    check: int = 0,
    out: str | Path = "labels.csv",
    seed: int = 0,
    up: Axis | None = None,
    unit: Unit | None = None,
    columns: Columns = None,
    single_objects: bool = False,
) -> list[Path]:
    """Select scans for annotation, and append them to a label table.

    For a classifier, this also writes the labeling page: `out` with the suffix .html.

    Args:
        checkpoint: The checkpoint whose features guide the selection.
        folders: One or more directories of target scans.
        count: The number of training scans to add. They are selected to cover the target.
        check: The number of random validation scans to add. They are never trained on.
        out: The label table to create or append to.
        seed: The random seed of both selections.
        up: The up axis of the scans. Defaults to that of the training target.
        unit: The length unit of the scans. Defaults to that of the training target.
        columns: The column names of text files and arrays. Defaults to the training target's.
        single_objects: Whether each scan is known to be one object, rather than a scene.

    Returns:
        The paths of the new training scans, followed by those of the new validation scans.
    """
    for name, value in ("count", count), ("check", check), ("seed", seed):
        require(value >= 0, f"--{name} must be non-negative, got {value}.")
    if isinstance(folders, str | os.PathLike):
        folders = [folders]
    directories = [Path(directory) for directory in folders]
    table_path = Path(out)
    old_table = _read_existing_table(table_path)
    run = SavedRun.read(checkpoint)
    inferencer = Inferencer(run, up, unit=unit, columns=columns, single_objects=single_objects)
    is_segmentation = inferencer.is_segmentation
    # Validate the table before the slow inference.
    old_table.resolve_labels(run.classes, is_segmentation)
    if not is_segmentation:
        check_page_path(get_page_path(table_path))

    candidate_files = _find_candidate_files(directories, run, table_path)
    scan_by_row, scans = _load_scans(inferencer, old_table, candidate_files)
    hash_by_path = {scan.file.resolve(): scan.content_hash for scan in scan_by_row.values()}
    old_table.resolve_labels(run.classes, is_segmentation, hash_by_path.get)
    candidates = deduplicate_scans(scans, [*hash_by_path.values(), *run.labeled_scan_hashes])
    existing = [scan for row, scan in scan_by_row.items() if not old_table.lines[row].is_validation]
    training_scans, validation_scans = select_scans(candidates, existing, count, check, seed)
    new_scans = [*training_scans, *validation_scans]
    scan_by_row.update(enumerate(new_scans, len(old_table.lines)))
    require(scans, "No scan file could be read, so no output was written.")
    require(
        scan_by_row or candidates,
        f"There is nothing to label: {run.path} was trained on the labels of all these scans.",
    )
    require(scan_by_row, "There is nothing to label. Set --count or --check to a positive number.")
    table = old_table.append_rows((scan.file for scan in training_scans), TRAIN)
    table = table.append_rows((scan.file for scan in validation_scans), CHECK)
    if not is_segmentation and (new_scans or HASH_COLUMN in table.columns):
        hash_by_row = {row: scan.content_hash for row, scan in scan_by_row.items()}
        table = table.set_content_hashes(hash_by_row)

    page = None
    if not is_segmentation:
        builder = LabelPageBuilder(run, inferencer, unit or run.config["data"].get("target_unit"))
        page = builder.build_page(table, scan_by_row)
    _write_outputs(old_table, table, page)

    new_files = [scan.file for scan in new_scans]
    if len(new_scans) < count + check:
        print_log(f"Only {len(new_scans):,} distinct scan(s) were available for selection.")
    print_log(
        f"Added {len(training_scans):,} training scan(s) and {len(validation_scans):,} validation "
        f"scan(s). {decode_path(table_path)} has {len(table.lines):,} row(s)."
    )
    _print_labeling_instructions(old_table, new_files, run.classes, is_segmentation)
    overrides = {"up": up, "unit": unit, "columns": ",".join(inferencer.columns or ())}
    print_log(instructions.format_training_command(run, directories, table_path, overrides))
    return new_files


def _read_existing_table(path: Path) -> LabelTable:
    """Read the label table at `path`, or return an empty table if the file does not exist."""
    require(not path.is_dir(), f"--out must be a file, but {path} is a directory.")
    require(path.suffix.lower() == ".csv", f"--out must end in .csv, got {path}.")
    if not path.exists():
        return LabelTable(path)
    table = LabelTable.read(path)
    is_prediction_table = "confidence" in table.columns and any(
        re.fullmatch(r"parts|p\(.*\)", name) for name in table.columns
    )
    require(
        not is_prediction_table,
        f"{path} is a prediction table, not a label table. Specify a different --out.",
    )
    return table


def _find_candidate_files(
    directories: Sequence[Path], run: SavedRun, table_path: Path
) -> dict[Path, Path]:
    """Find the training files, excluding the label table and its backups, which are also CSV."""
    table_stem = re.escape(str(table_path.resolve().with_suffix("")))
    table_pattern = re.compile(table_stem + r"(\.\d+)?\.(?i:csv)")
    files = find_training_files(directories, instructions.find_domain_directory(run, "target"))
    files = {path: file for path, file in files.items() if not table_pattern.fullmatch(str(path))}
    require(files, f"No training scans were found in {', '.join(map(str, directories))}.")
    return files


def _load_scans(
    inferencer: Inferencer, table: LabelTable, candidate_files: Mapping[Path, Path]
) -> tuple[dict[int, Scan], list[Scan]]:
    """Return the table's readable scans by row index, and all readable scans."""
    find_file = FileFinder(table.path.parent)
    file_by_row = {}
    for row, line in enumerate(table.lines):
        try:
            file_by_row[row] = find_file(line.cells[0])
        except PcdaError as error:
            print(f"Skipping row {line.number} of {table.path}: {error}", file=sys.stderr)
    table_files = {file.resolve(): file for file in file_by_row.values()}
    scans = _predict_scans(inferencer, {**candidate_files, **table_files})
    scan_by_row = {
        row: scans[file.resolve()] for row, file in file_by_row.items() if file.resolve() in scans
    }
    return scan_by_row, list(scans.values())


def _predict_scans(inferencer: Inferencer, files: Mapping[Path, Path]) -> dict[Path, Scan]:
    """Return the model outputs by resolved path. Unreadable files are reported and skipped."""
    scans = {}
    results = inferencer.each(list(files.values()))
    for resolved_path, file in tqdm(files.items(), unit="scan", leave=False, disable=None):
        result = next(results)
        if isinstance(result, PcdaError):
            tqdm.write(f"Skipping {result}", sys.stderr)
            continue
        probabilities = result.probabilities
        if inferencer.is_segmentation:  # Mean part probabilities replace class probabilities.
            probabilities = np.nanmean(probabilities, 0)
        points = read_shape(file, inferencer.file_columns).to_raw_cloud().points
        scans[resolved_path] = Scan(
            file, result.features, probabilities, compute_content_hash(points)
        )
    return scans


def _write_outputs(old_table: LabelTable, table: LabelTable, page: bytes | None) -> None:
    """Write the table and its page, unless the file has changed since `old_table` was read."""
    path = table.path
    # The signature is empty because `_read_existing_table` validates an existing file.
    with open_output_path(path, b"") as temporary_path:
        require(
            _read_existing_table(path) == old_table,
            f"{path} was modified during inference, and was not overwritten. Rerun the command.",
        )
        temporary_path.write_bytes(path.read_bytes() if table == old_table else table.to_bytes())
        if page is not None:
            write_atomic(get_page_path(path), page)


def _print_labeling_instructions(
    old_table: LabelTable, new_files: Sequence[Path], classes: Sequence[str], is_segmentation: bool
) -> None:
    path = old_table.path
    unlabeled_count = sum(not line.cells[1].strip() for line in old_table.lines)
    for note in instructions.build_existing_row_notes(path, unlabeled_count, is_segmentation):
        print_log(note)
    if is_segmentation:
        print_log(instructions.format_part_instructions(path, new_files, classes))
    else:
        print_log(instructions.format_labeling_instructions(path, get_page_path(path)))
