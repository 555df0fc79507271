"""Format the instructions that `pcda label` prints after it writes the label table."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from pcda.checkpoint.saved_run import SavedRun
from pcda.checkpoint.work_dir import WorkDir
from pcda.config.defaults import has_default_method
from pcda.config.validation import is_source_free
from pcda.errors import format_truncated_list
from pcda.io.discovery import decode_path
from pcda.io.label_table import DONE
from pcda.utils.commands import format_command, format_path_argument

CONFIG_PLACEHOLDER, SOURCE_PLACEHOLDER, TARGET_PLACEHOLDER = "CONFIG", "SOURCE", "TARGET"
PLACEHOLDERS = CONFIG_PLACEHOLDER, SOURCE_PLACEHOLDER, TARGET_PLACEHOLDER


def find_domain_directory(run: SavedRun, role: str) -> Path | None:
    """Find the directory of a domain that a run was trained on.

    Args:
        run: The training run. Without its config.py, it stores only directory names.
        role: "source" or "target".

    Returns:
        The absolute directory, or None if it is unknown or missing.
    """
    path = Path(run.config["data"].get(role) or "")
    return path if path.is_absolute() and path.is_dir() else None


def build_existing_row_notes(
    table_path: Path, unlabeled_count: int, is_segmentation: bool
) -> list[str]:
    """Build warnings about labels that may exist only in the browser or in a download.

    Args:
        table_path: The label table.
        unlabeled_count: The number of rows from earlier calls that have no label.
        is_segmentation: Whether the model segments parts, in which case there is no page.

    Returns:
        One message per warning.
    """
    notes = []
    if unlabeled_count and not is_segmentation:
        notes.append(
            f"{unlabeled_count:,} existing row(s) have no label. If you labelled them on the page, "
            "the browser still has the labels: reload the page, restore them if it offers to, "
            f"save, and move the download to {decode_path(table_path)}."
        )
    download_prefixes = (f"{table_path.stem} (", f"{table_path.stem}(")
    for path in sorted(table_path.parent.iterdir()):
        if path.name.startswith(download_prefixes) and path.suffix == table_path.suffix:
            notes.append(
                f"{decode_path(path)} appears to be a download, and is ignored. "
                f"To use it, rename it to {decode_path(table_path)}."
            )
    return notes


def format_labeling_instructions(table_path: Path, page_path: Path) -> str:
    """Return the instructions for entering class labels on the page or in the table."""
    return (
        f"Open {decode_path(page_path)} in a browser, label the scans, save, and move the download "
        f"to {decode_path(table_path)}.\nAlternatively, edit the label column in a spreadsheet."
    )


def format_part_instructions(
    table_path: Path, new_files: Sequence[Path], part_names: Sequence[str]
) -> str:
    """Return the instructions for annotating `new_files` with the part numbers `part_names`."""
    file_list = format_truncated_list(map(decode_path, new_files))
    heading = f"The new scans are:{file_list}\n" if new_files else ""
    return (
        f"{heading}In a point cloud editor, assign each point of the table's scans a part number "
        f"({', '.join(part_names)}) in a field named `part`, and overwrite the file.\n"
        f"Enter `{DONE}` in the label column of {decode_path(table_path)} for each finished scan."
    )


def format_training_command(
    run: SavedRun,
    directories: Sequence[Path],
    table_path: Path,
    target_overrides: Mapping[str, str | None],
) -> str:
    """Format the `pcda train` command that fine-tunes a run on the label table.

    Args:
        run: The training run.
        directories: The directories from which the scans were selected.
        table_path: The label table.
        target_overrides: Values of "up", "unit" and "columns" that replace the run's, if set.

    Returns:
        An introductory line and the shell-quoted command. An unknown path is a placeholder.
    """
    data = dict(run.config["data"])
    data.update({f"target_{key}": value for key, value in target_overrides.items() if value})
    arguments, roles = ["pcda", "train"], ["target"]
    if not is_source_free(run.config):  # Without a source, the default config trains on labels.
        arguments += _format_source_arguments(run)
        roles.insert(0, "source")
    arguments += ["--target", _format_target_argument(run, directories)]
    for role, option in itertools.product(roles, ("up", "unit", "columns")):
        if value := data.get(f"{role}_{option}"):
            text = value if isinstance(value, str) else ",".join(value)
            arguments += [f"--{role}-{option}", text]
    arguments += ["--labels", format_path_argument(table_path)]
    arguments += ["--from", format_path_argument(run.path)]
    arguments += ["--work-dir", format_path_argument(_find_next_work_dir(run.path.parent))]

    command = format_command(arguments)
    placeholders = [name for name in PLACEHOLDERS if name in arguments]
    if placeholders:
        return f"Then replace {' and '.join(placeholders)}, and run:\n  {command}"
    return f"Then run:\n  {command}"


def _format_source_arguments(run: SavedRun) -> list[str]:
    """Return `--source`, after the run's config unless the default has the same method."""
    data, config_path = run.config["data"], WorkDir(run.path.parent).config
    is_benchmark = data.get("source") in (data.get("domains") or {})
    source = data["source"] if is_benchmark else SOURCE_PLACEHOLDER
    if source_directory := find_domain_directory(run, "source"):
        source = format_path_argument(source_directory)
    if not is_benchmark and has_default_method(run.config, source_directory):
        return ["--source", source]
    config = format_path_argument(config_path) if config_path.exists() else CONFIG_PLACEHOLDER
    return [config, "--source", source]


def _format_target_argument(run: SavedRun, directories: Sequence[Path]) -> str:
    target = find_domain_directory(run, "target")
    if target and all(directory.resolve().is_relative_to(target) for directory in directories):
        return format_path_argument(target)
    return format_path_argument(directories[0]) if len(directories) == 1 else TARGET_PLACEHOLDER


def _find_next_work_dir(work_dir: Path) -> Path:
    """Return the first unused directory in the sequence run2, run3 and so on."""
    if not WorkDir(work_dir).config.exists() or work_dir.name in ("", ".."):
        work_dir = Path("run")
    stem = work_dir.name.rstrip("0123456789")
    paths = (work_dir.with_name(f"{stem}{number}") for number in itertools.count(2))
    return next(path for path in paths if not path.exists())
