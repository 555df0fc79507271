"""Load the content of the labeling page: the table's scans, and an example of each class."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcda.annotation.candidates import Scan
from pcda.annotation.page import ClassExample, PageScan, build_preview, render_label_page
from pcda.checkpoint.saved_run import SavedRun
from pcda.datasets import SampleInfo, Scenario
from pcda.errors import PcdaError, wrap_errors
from pcda.geometry.units import Unit
from pcda.inference.inferencer import Inferencer
from pcda.io.label_table import LabelTable
from pcda.io.readers import read_shape
from pcda.registry import call_with_options

POINTS_PER_PAGE = 2_000_000  # 16 MB of HTML.
MIN_POINTS_PER_SCAN, MAX_POINTS_PER_SCAN = 512, 6000
POINTS_PER_EXAMPLE = 2048


@dataclass(frozen=True)
class LabelPageBuilder:
    """Builds the labeling page for one checkpoint.

    Args:
        run: The training run, which provides the classes and the source domain.
        inferencer: Provides the up axis, column names and preprocessing mode of the scans.
        unit: The length unit of the scans, if it is known.
    """

    run: SavedRun
    inferencer: Inferencer
    unit: Unit | None

    def build_page(self, table: LabelTable, scan_by_row: Mapping[int, Scan]) -> bytes:
        """Build the page. A class without a source sample or a training label has no example.

        Args:
            table: The label table.
            scan_by_row: The scan of each row whose file is readable, by row index.

        Returns:
            The HTML document, encoded as UTF-8.
        """
        scans = self._load_scans(table, scan_by_row)
        examples = self._load_source_examples()
        for scan in scans:
            if scan.label and not scan.is_validation:
                examples.setdefault(scan.label, ClassExample("table", scan.preview))
        return render_label_page(table, scans, self.run.classes, examples)

    def _load_scans(self, table: LabelTable, scan_by_row: Mapping[int, Scan]) -> list[PageScan]:
        """Return one entry per file, which several rows may refer to."""
        label_by_path = {row.path: row.label for row in table.resolve_labels(self.run.classes)}
        point_budget = POINTS_PER_PAGE // max(1, len(scan_by_row))
        max_points = int(np.clip(point_budget, MIN_POINTS_PER_SCAN, MAX_POINTS_PER_SCAN))
        rows_by_path: dict[Path, list[int]] = {}
        for row, scan in scan_by_row.items():
            rows_by_path.setdefault(scan.file.resolve(), []).append(row)

        inferencer = self.inferencer
        page_scans = []
        for path, rows in rows_by_path.items():
            scan = scan_by_row[rows[0]]
            raw = read_shape(scan.file, inferencer.file_columns).to_raw_cloud()
            # The path separates identical files. The points separate a file from its replacement.
            digest = hashlib.sha256(os.fsencode(path) + raw.points.tobytes()).hexdigest()
            page_scan = PageScan(
                id=digest[:20],
                rows=rows,
                label=label_by_path.get(path, ""),
                is_validation=any(table.lines[row].is_validation for row in rows),
                preview=build_preview(
                    raw, inferencer.up, self.unit, inferencer.preparation, max_points
                ),
                probabilities=scan.probabilities,
            )
            page_scans.append(page_scan)
        return page_scans

    def _load_source_examples(self) -> dict[str, ClassExample]:
        """Return the first readable source sample of each class."""
        data = self.run.config["data"]
        examples = {}
        for sample in self._list_source_samples():
            if sample.label in self.run.classes and sample.label not in examples:
                with suppress(PcdaError):
                    preview = build_preview(
                        sample.read(),
                        sample.up,
                        data.get("source_unit"),
                        data["preparation"],
                        POINTS_PER_EXAMPLE,
                    )
                    examples[sample.label] = ClassExample("source", preview)
        return examples

    def _list_source_samples(self) -> list[SampleInfo]:
        """Return an empty list if the source is missing, or only its directory name is known."""
        data = self.run.config["data"]
        source = data.get("source") or ""
        if Path(source).is_absolute() or source in (data.get("domains") or {}):
            with suppress(PcdaError), wrap_errors("Cannot list the source"):
                return call_with_options(Scenario, data, "data").build_domain("source").entries()
        return []
