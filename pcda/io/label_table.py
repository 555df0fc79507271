"""Reader and writer of the label table, labels.csv. See docs/labelling.md."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pcda.errors import PcdaError, format_suggestion, format_truncated_list, require
from pcda.geometry.content_hash import is_same_content
from pcda.io.class_names import normalize_text
from pcda.io.label_cells import FileFinder, find_class, format_file_cell

COLUMNS = ("file", "label", "use")
HASH_COLUMN = "content_hash"  # optional; identifies the scan that the row was created for
TRAIN, CHECK = "train", "check"  # values of the `use` column; "check" marks a validation label
DONE = "done"  # the label of every labeled row in part segmentation
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
ENCODING_HINT = "In the spreadsheet, choose Save As with the type CSV UTF-8."

FileHasher = Callable[[Path], str | None]  # returns a scan's content hash, or None if unavailable


class LabelRow(NamedTuple):
    """A validated label.

    Attributes:
        path: The resolved path of the scan.
        label: One of the model's class names, or `"unknown"`.
        is_validation: Whether the label is for validation instead of training.
    """

    path: Path
    label: str
    is_validation: bool


class TableLine(NamedTuple):
    """An unvalidated row of the table, with or without a label.

    Attributes:
        number: The 1-based row number that a spreadsheet displays.
        cells: The text of each cell, in the order of `LabelTable.columns`.
    """

    number: int
    cells: list[str]

    @property
    def is_validation(self) -> bool:
        """Whether the `use` cell marks the row for validation."""
        return normalize_text(self.cells[2]) == CHECK


@dataclass(frozen=True)
class LabelTable:
    """The contents of a label table, including the columns that the user added.

    Attributes:
        path: The CSV file. Relative paths in the `file` column start from its directory.
        columns: The column names: `COLUMNS`, followed by `HASH_COLUMN` and the user's columns.
        lines: The non-empty rows.
        separator: The delimiter to write.
        is_unicode: False if the file is in an unknown code page, and was decoded as cp1252.
    """

    path: Path
    columns: Sequence[str] = COLUMNS
    lines: list[TableLine] = field(default_factory=list)
    separator: str = ","
    is_unicode: bool = True

    @classmethod
    def read(cls, path: Path) -> "LabelTable":
        """Parse a CSV file that may be written back, without validating its labels.

        Args:
            path: The CSV file.

        Returns:
            The table, with `COLUMNS` moved to the front.

        Raises:
            PcdaError: If the encoding is unknown, so that writing could corrupt the user's text.
        """
        table = cls._parse_file(path)
        if not table.is_unicode:
            table._check_decoded_text()
        return table

    @classmethod
    def _parse_file(cls, path: Path) -> "LabelTable":
        require(path.is_file(), f"The label table {path} does not exist.")
        text, is_unicode = _read_text(path)
        separator, header, lines = _parse_csv(text, path)
        names = [normalize_text(name) for name in header]
        for name in COLUMNS:
            require(names.count(name) < 2, f"{path} has more than one column named {name!r}.")
        width = max(len(cells) for cells in [header, *(line.cells for line in lines)])
        extra_indices = [index for index in range(width) if _get_cell(names, index) not in COLUMNS]
        order = [names.index(name) if name in names else width for name in COLUMNS] + extra_indices
        return cls(
            path,
            [*COLUMNS, *(_get_cell(header, index) for index in extra_indices)],
            [
                TableLine(number, [_get_cell(cells, index) for index in order])
                for number, cells in lines
            ],
            ";" if separator == ";" else ",",  # Excel splits only at its locale's delimiter
            is_unicode,
        )

    def _check_decoded_text(self) -> None:
        """Reject non-ASCII text whose decoding no file name or class name can confirm."""
        find_file = FileFinder(self.path.parent)
        unconfirmed = [("the header", list(self.columns))]
        for number, (file, _, *other_cells) in self.lines:
            try:
                find_file(file)
            except PcdaError:
                other_cells.append(file)
            unconfirmed.append((f"row {number}", other_cells))
        for location, cells in unconfirmed:
            require(
                "".join(cells).isascii(),
                f"The encoding of {self.path} is not UTF-8, so rewriting the table could corrupt "
                f"the non-ASCII text in {location}. {ENCODING_HINT}",
            )

    def append_rows(self, files: Iterable[Path], use: str) -> "LabelTable":
        """Append one unlabeled row for each file.

        Args:
            files: The paths of the scans.
            use: `TRAIN` or `CHECK`.

        Returns:
            A new table.
        """
        first_number = max((line.number for line in self.lines), default=1) + 1
        padding = [""] * (len(self.columns) - len(COLUMNS))
        new_lines = [
            TableLine(number, [format_file_cell(file, self.path.parent), "", use, *padding])
            for number, file in enumerate(files, first_number)
        ]
        return replace(self, lines=[*self.lines, *new_lines])

    def set_content_hashes(self, hash_by_row: Mapping[int, str]) -> "LabelTable":
        """Record which scan each row refers to. `HASH_COLUMN` is appended if it is missing.

        Args:
            hash_by_row: Content hashes by index into `lines`. Other rows keep their cell.

        Returns:
            A new table.
        """
        columns, hash_index = list(self.columns), self._get_hash_index()
        if hash_index == len(columns):
            columns.append(HASH_COLUMN)
        lines = []
        for row, line in enumerate(self.lines):
            cells = [_get_cell(line.cells, index) for index in range(len(columns))]
            cells[hash_index] = hash_by_row.get(row, cells[hash_index])
            lines.append(TableLine(line.number, cells))
        return replace(self, columns=columns, lines=lines)

    def _get_hash_index(self) -> int:
        """Return the index of `HASH_COLUMN`, or the column count if it is missing."""
        return [*map(normalize_text, self.columns), HASH_COLUMN].index(HASH_COLUMN)

    def to_bytes(self) -> bytes:
        """Serialize the table as CSV.

        Returns:
            ASCII if possible, and otherwise UTF-8 with the byte order mark that Excel requires.
        """
        buffer = io.StringIO()
        rows = [self.columns, *(line.cells for line in self.lines)]
        csv.writer(buffer, delimiter=self.separator).writerows(rows)
        text = buffer.getvalue()
        return text.encode("ascii" if text.isascii() else "utf-8-sig")

    def resolve_labels(
        self, classes: Sequence[str], parts: bool = False, hash_file: FileHasher | None = None
    ) -> list[LabelRow]:
        """Validate the rows that have a label, and resolve their paths and class names.

        Args:
            classes: The model's class names.
            parts: Whether the task is part segmentation, where any label is read as `DONE`.
            hash_file: If given, a row whose scan has changed is invalid. This does not apply to
                part labels, which the scan's file itself contains.

        Returns:
            One row for each labeled file, in the table's order.

        Raises:
            PcdaError: If any row is invalid. The message lists the errors of all rows.
        """
        find_file = FileFinder(self.path.parent)
        rows_by_path: dict[Path, tuple[int, LabelRow]] = {}
        errors, has_missing_file = [], False
        hash_index = self._get_hash_index()
        for number, cells in self.lines:
            file, label, use, *_ = cells
            if not label.strip():
                continue
            path, row_errors = None, []
            try:
                path = find_file(file).resolve()
            except PcdaError as error:
                row_errors.append(str(error))
                has_missing_file = True
            try:
                label = DONE if parts else find_class(label, classes)
            except PcdaError as error:
                row_errors.append(str(error))
            if normalize_text(use) not in ("", TRAIN, CHECK):
                row_errors.append(
                    f"{use.strip()!r} is not a valid value of the column 'use'. "
                    f"{format_suggestion(use, [TRAIN, CHECK])}"
                )
            stored_hash = normalize_text(_get_cell(cells, hash_index))
            if path and stored_hash and hash_file and not parts:
                try:
                    _check_scan_unchanged(file, stored_hash, hash_file(path))
                except PcdaError as error:
                    row_errors.append(str(error))
            if path and not row_errors:
                row = LabelRow(path, label, normalize_text(use) == CHECK)
                first_number, first_row = rows_by_path.setdefault(path, (number, row))
                if first_row != row:
                    row_errors.append(
                        f"The file {file.strip()!r} is labeled {_format_label(row)} here, "
                        f"but {_format_label(first_row)} in row {first_number}."
                    )
            errors += [f"Row {number}: {error}" for error in row_errors]
        if errors:
            message = f"{self.path} has invalid rows:{format_truncated_list(errors, len(errors))}"
            if has_missing_file:
                directory = self.path.parent.resolve()
                message += f"\nPaths are relative to the table's directory, {directory}."
            if not self.is_unicode:
                message += f"\nThe table's encoding is not UTF-8. {ENCODING_HINT}"
            raise PcdaError(message)
        return [row for _, row in rows_by_path.values()]


def read_labels(
    table: Path, classes: Sequence[str], parts: bool = False, hash_file: FileHasher | None = None
) -> list[LabelRow]:
    """Read and validate a label table.

    Args:
        table: The path of the CSV file.
        classes: The model's class names.
        parts: Whether the task is part segmentation. Any label then means that the scan's file
            contains part labels, and is returned as `DONE`.
        hash_file: If given, a row whose scan has changed is invalid.

    Returns:
        One row for each labeled file, in the table's order.
    """
    return LabelTable._parse_file(table).resolve_labels(classes, parts, hash_file)


def _check_scan_unchanged(file_cell: str, stored_hash: str, content_hash: str | None) -> None:
    require(
        content_hash is None or is_same_content(stored_hash, content_hash),
        f"The scan in {file_cell.strip()!r} has changed since the row was created. Verify its "
        f"label, and then empty the row's {HASH_COLUMN} cell.",
    )


def _format_label(row: LabelRow) -> str:
    return f"{row.label!r} ({CHECK if row.is_validation else TRAIN})"


def _get_cell(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _read_text(path: Path) -> tuple[str, bool]:
    """Return the text, and whether the file is in a Unicode encoding."""
    content = path.read_bytes()
    require(
        not content.startswith(WORKBOOK_SIGNATURES),
        f"{path} is a workbook, not a CSV file. {ENCODING_HINT}",
    )
    try:
        text, is_unicode = content.decode(json.detect_encoding(content)), True
    except UnicodeDecodeError:  # Excel's "CSV" type uses the system code page
        text, is_unicode = content.decode("cp1252", "replace"), False
    return text.rstrip("\0\x1a"), is_unicode  # padding and the DOS end-of-file marker


def _is_header(cells: Sequence[str]) -> bool:
    return {"file", "label"} <= set(map(normalize_text, cells))


def _is_header_in_one_cell(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and not any(cells[1:]) and _is_header(cells[0].split(","))


def _parse_csv(text: str, path: Path) -> tuple[str, list[str], list[TableLine]]:
    """Return the delimiter, the header and the non-empty rows."""
    for separator in ";\t,":
        rows: list[list[str]] = []
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            rows.extend(reader)
        except csv.Error as error:
            require(
                not any(map(_is_header, rows)),
                f"Row {len(rows) + 1} of {path} has an unbalanced quotation mark ({error}).",
            )
        # Sorting in a spreadsheet can move the header to any row.
        if header := next(filter(_is_header, rows), None):
            lines = [
                TableLine(number, cells)
                for number, cells in enumerate(rows, 1)
                if "".join(cells).strip() and not _is_header(cells)
            ]
            return separator, header, lines
        require(
            not (rows and _is_header_in_one_cell(rows[0])),
            f"The spreadsheet imported each row of {path} as one cell, so the labels are not in "
            "the column 'label'. Split column A at its commas (Data, Text to Columns), and move "
            "the labels to that column.",
        )
    raise PcdaError(f"{path} is not a label table: it has no columns named 'file' and 'label'.")
