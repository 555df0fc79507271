"""Labeling pages with synthetic point clouds, for the browser tests."""

import numpy as np

from pcda.annotation.page import (
    ClassExample,
    PageScan,
    build_preview,
    get_page_path,
    render_label_page,
)
from pcda.io.label_table import LabelTable
from pcda.io.raw_cloud import RawCloud

TEN_CLASSES = "bathtub bed bookshelf cabinet chair lamp monitor plant sofa table".split()  # noqa: SIM905


def write_page(table_path, new_names=(), classes=TEN_CLASSES):
    """Append rows for `new_names` and write the table and its page, as `pcda label` does."""
    table_path.parent.mkdir(exist_ok=True)
    new_files = [table_path.parent / f"{name}.ply" for name in new_names]
    for file in new_files:
        file.touch()
    table = LabelTable.read(table_path) if table_path.exists() else LabelTable(table_path)
    table = table.append_rows(new_files, "train")
    cloud = RawCloud(np.random.default_rng(0).normal(size=(50, 3)))
    preview = build_preview(cloud, "z", None, "paper", 50)
    probabilities = np.linspace(0.5, 0, len(classes))
    scans = [
        PageScan(line.cells[0], [row], line.cells[1], False, preview, probabilities)
        for row, line in enumerate(table.lines)
        if (table_path.parent / line.cells[0]).exists()
    ]
    examples = dict.fromkeys(classes, ClassExample("source", preview))
    get_page_path(table_path).write_bytes(render_label_page(table, scans, classes, examples))
    table_path.write_bytes(table.to_bytes())
    return table_path


def get_page_url(table_path):
    return get_page_path(table_path).as_uri()


def read_label_cells(table_path):
    return [line.cells[1] for line in LabelTable.read(table_path).lines]
