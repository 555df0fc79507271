"""Conversion between label table cells and file paths or class names.

Parsing tolerates the changes that spreadsheet programs and manual editing introduce.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from pcda.clouds import OOD_CLASS_NAME
from pcda.errors import PcdaError, format_suggestion, require
from pcda.io.class_names import normalize_class_name, normalize_text
from pcda.utils.escaping import escape_csv_cell

DECIMAL_PATTERN = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d{1,3})?", re.ASCII)


def _normalize_class_cell(cell: str) -> str:
    """Return the class name key without the apostrophe that escapes a spreadsheet formula."""
    return normalize_class_name(cell).removeprefix("'")


def _parse_decimal(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if DECIMAL_PATTERN.fullmatch(text) else None


def find_class(cell: str, classes: Sequence[str]) -> str:
    """Resolve a label cell to a class name.

    An exact match takes precedence over a normalized match, and that over a numeric match, which
    is needed because spreadsheets convert the class `007` to the number 7.

    Args:
        cell: The text of the label cell.
        classes: The model's class names.

    Returns:
        A member of `classes`, or `OOD_CLASS_NAME`.

    Raises:
        PcdaError: If `cell` matches no class, or more than one.
    """
    cell, key = cell.strip(), _normalize_class_cell(cell)
    number = _parse_decimal(key)
    matches = (
        [name for name in classes if escape_csv_cell(name) == cell]
        or [name for name in classes if _normalize_class_cell(name) == key]
        or [
            name
            for name in classes
            if number is not None and _parse_decimal(name.lower()) == number
        ]
        or [name for name in [OOD_CLASS_NAME] if name == key]
    )
    if not matches:
        names = [*classes, OOD_CLASS_NAME]
        hint = format_suggestion(cell, names, format_suggestion(key, names))
        raise PcdaError(f"The label {cell!r} is not a class name. {hint}")
    require(
        len(matches) == 1,
        f"The label {cell!r} is ambiguous: it matches {' and '.join(map(repr, matches))}.",
    )
    return matches[0]


def _decode_name(name: str | Path) -> str:
    return os.fsencode(name).decode(errors="replace")


def format_file_cell(file: Path, directory: Path) -> str:
    """Format a path for the `file` column.

    Args:
        file: The path of the scan.
        directory: The directory that contains the table.

    Returns:
        The POSIX path of `file` relative to `directory`, escaped so that no spreadsheet evaluates
        it. Symbolic links stay unresolved if the relative path is valid with them.
    """
    try:
        path = Path(os.path.relpath(file, directory))
        if (directory.resolve() / path).resolve() != file.resolve():
            path = Path(os.path.relpath(file.parent.resolve() / file.name, directory.resolve()))
    except ValueError:  # Windows has no relative path to another drive
        path = file.absolute()
    text = _decode_name(path.as_posix())
    return f"./{text}" if text[0].isspace() else escape_csv_cell(text, "./")


class FileFinder:
    """Resolves cells of the `file` column to paths.

    A path component without an exact match is compared after `normalize_text`.

    Args:
        directory: The directory that relative paths start from.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.listings: dict[Path, dict[str, list[Path]]] = {}

    def __call__(self, cell: str) -> Path:
        """Return the one file that `cell` matches, or raise `PcdaError`."""
        cell = cell.strip()
        require(cell, "The file cell is empty.")
        with suppress(OSError):  # such as ENAMETOOLONG
            for relative_path in Path(cell), Path(cell.replace("\\", "/")):
                matches = [path for path in self._match_path(relative_path) if path.is_file()]
                require(
                    len(matches) < 2,
                    f"The path {cell!r} is ambiguous: it matches {len(matches)} files.",
                )
                if matches:
                    return matches[0]
        raise PcdaError(f"The file {cell!r} does not exist.")

    def _match_path(self, relative_path: Path) -> list[Path]:
        paths = [self.directory]
        for name in relative_path.parts:
            directories = [path for path in paths if path.is_dir()]
            paths = [child for path in directories for child in self._match_name(path, name)]
        return paths

    def _match_name(self, directory: Path, name: str) -> list[Path]:
        if (directory / name).exists():
            return [directory / name]
        if directory not in self.listings:
            self.listings[directory] = defaultdict(list)
            for path in directory.iterdir():
                self.listings[directory][normalize_text(_decode_name(path.name))].append(path)
        return self.listings[directory][normalize_text(name)]
