"""Render the labeling page: one HTML file that embeds the label table, its scans and a viewer."""

import base64
import re
import uuid
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jinja2 import Template
from numpy.typing import NDArray

from pcda.clouds import OOD_CLASS_NAME
from pcda.errors import require
from pcda.geometry.axes import Axis
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.io.discovery import decode_path
from pcda.io.label_table import LabelTable
from pcda.io.raw_cloud import RawCloud
from pcda.preprocessing.normalization import PreprocessingMode, normalize_cloud
from pcda.utils.escaping import escape_csv_cell
from pcda.utils.outputs import SIGNATURE_SEARCH_BYTES

PAGE_SIGNATURE = b'<meta name="generator" content="pcda label">'
TABLE_ID_PATTERN = re.compile(rb'<meta name="pcda-table-id" content="([0-9a-f]+)">')
PREDICTION_COUNT = 3
ASSET_DIRECTORY = files("pcda.annotation") / "web"


class CloudPreview(NamedTuple):
    """A point cloud, encoded for the viewer.

    Attributes:
        points: Base64 of int16 coordinates, shape `[N, 3]`, z-up and scaled to the unit ball.
        size: The extents of the original cloud, as text.
    """

    points: str
    size: str


class PageScan(NamedTuple):
    """A scan to label.

    Attributes:
        id: The key under which the browser stores the scan's label.
        rows: The indices of the table rows that refer to the scan.
        label: The label in the table, or "" if there is none.
        is_validation: Whether the scan measures accuracy, in which case predictions are omitted.
        preview: The point cloud.
        probabilities: The predicted class probabilities, shape `[C]`.
    """

    id: str
    rows: list[int]
    label: str
    is_validation: bool
    preview: CloudPreview
    probabilities: NDArray[np.float32]


class ClassExample(NamedTuple):
    """A point cloud whose class is known.

    Attributes:
        origin: Whether it is a source sample or a scan with a label in the table.
        preview: The point cloud.
    """

    origin: Literal["source", "table"]
    preview: CloudPreview


def get_page_path(table_path: Path) -> Path:
    """Return the path of the labeling page for the label table at `table_path`."""
    return table_path.with_suffix(".html")


def check_page_path(path: Path) -> None:
    """Raise `PcdaError` if `path` exists and is not a labeling page."""
    require(
        not path.exists() or PAGE_SIGNATURE in _read_page_header(path),
        f"{path} exists and was not written by pcda label. Specify a different --out.",
    )


def build_preview(
    raw: RawCloud,
    up: Axis,
    unit: Unit | None,
    preprocessing: PreprocessingMode,
    max_points: int,
) -> CloudPreview:
    """Normalize, subsample and encode a point cloud.

    Args:
        raw: The cloud as it was read. A unit that its file declares takes precedence over `unit`.
        up: The up axis of the cloud.
        unit: The length unit of its domain, if it is known.
        preprocessing: The model's preprocessing mode, so that the same outliers are removed.
        max_points: The maximum number of points to keep.

    Returns:
        The preview.
    """
    cloud = normalize_cloud(raw.points, up, preprocessing)
    sample = np.random.default_rng(0).permutation(cloud.points)[:max_points]
    quantized = (sample.clip(-1, 1) * np.iinfo(np.int16).max).round().astype("<i2")
    extents = np.ptp(cloud.points, axis=0).astype(np.float64) * cloud.frame.radius
    if raw.unit:
        unit = unit or "m"
        extents *= raw.unit / METERS_PER_UNIT[unit]
    return CloudPreview(base64.b64encode(quantized.tobytes()).decode(), _format_size(extents, unit))


def render_label_page(
    table: LabelTable,
    scans: Sequence[PageScan],
    classes: Sequence[str],
    examples: Mapping[str, ClassExample],
) -> bytes:
    """Render the labeling page. Call this before writing `table`, so that a new one is detected.

    The page has two identifiers. The table ID persists for the lifetime of the table, and scopes
    the labels that the browser stores. The revision is unique to this call, so that a browser tab
    can detect that its page was replaced.

    Args:
        table: The label table. A download from the page changes only its `label` column.
        scans: The scans to label, in display order.
        classes: The model's class names.
        examples: An example for each class that has one.

    Returns:
        The HTML document, encoded as UTF-8.
    """
    data = {
        "tableId": _read_table_id(table.path) or uuid.uuid4().hex,
        "revision": uuid.uuid4().hex,
        "table": {
            "name": decode_path(table.path.name),
            "columns": table.columns,
            "rows": [line.cells for line in table.lines],
            "separator": table.separator,
        },
        "classes": [
            _serialize_class(name, examples.get(name)) for name in classes if name != OOD_CLASS_NAME
        ],
        "scans": [_serialize_scan(scan, classes) for scan in scans],
    }
    template = Template(_read_asset("page.html"), autoescape=True)
    return template.render(data=data, read_asset=_read_asset).encode()


def _read_page_header(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(SIGNATURE_SEARCH_BYTES)


def _read_table_id(table_path: Path) -> str | None:
    """Return the table ID of the previous page, unless its table has been deleted."""
    match = TABLE_ID_PATTERN.search(_read_page_header(get_page_path(table_path)))
    return match[1].decode() if match and table_path.exists() else None


def _read_asset(name: str) -> str:
    return (ASSET_DIRECTORY / name).read_text(encoding="utf-8")


def _format_size(extents: NDArray[np.float64], unit: Unit | None) -> str:
    if unit in ("mm", "cm", "m"):  # A common unit makes source and target sizes comparable.
        meters = extents * METERS_PER_UNIT[unit]
        unit = "m" if meters.max() >= 0.1 else "mm"
        extents = meters / METERS_PER_UNIT[unit]
    decimals = max(0, 2 - int(np.floor(np.log10(extents.max()))))
    x, y, z = (f"{extent:.{decimals}f}" for extent in extents)
    suffix, note = (f" {unit}", "") if unit else ("", ", in the file's units")
    return f"{x} \N{MULTIPLICATION SIGN} {y}{suffix} across, {z}{suffix} high{note}"


def _serialize_scan(scan: PageScan, classes: Sequence[str]) -> dict[str, Any]:
    # Validation labels that are biased towards the predictions would inflate the accuracy.
    prediction_count = 0 if scan.is_validation else PREDICTION_COUNT
    top_indices = np.argsort(-scan.probabilities)[:prediction_count]
    return {
        **scan.preview._asdict(),
        "id": scan.id,
        "rows": scan.rows,
        "label": scan.label,
        "isValidation": scan.is_validation,
        "predictions": [
            (classes[index], round(float(scan.probabilities[index]), 3)) for index in top_indices
        ],
    }


def _serialize_class(name: str, example: ClassExample | None) -> dict[str, Any]:
    return {
        "name": name,
        "cell": escape_csv_cell(name),
        "example": {**example.preview._asdict(), "origin": example.origin} if example else None,
    }
