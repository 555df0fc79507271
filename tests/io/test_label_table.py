"""Parsing, validation and serialization of the label table."""

import csv
import io
import os
import tempfile
from pathlib import Path

import pytest
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

from pcda.errors import PcdaError
from pcda.io.label_table import LabelRow, LabelTable, read_labels
from pcda.utils.escaping import FORMULA_PATTERN, escape_csv_cell

CLASSES = ["007", "Café table", "chair"]
REFERENCE_CSV = """file,label,use
scans/a.ply,chair,train
scans/é.ply,Café table,check
scans/b.ply,,train
scans/c.ply,007,
scans/d.ply,unknown,train
"""
LINES = REFERENCE_CSV.splitlines()
CSV_VARIANTS = {
    "reference": REFERENCE_CSV.encode(),
    "CSV UTF-8": REFERENCE_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons in cp1252": REFERENCE_CSV.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": REFERENCE_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "CR line endings": REFERENCE_CSV.replace("\n", "\r").encode(),
    "all quoted": "".join('"' + x.replace(",", '","') + '"\n' for x in LINES).encode(),
    "sorted with its header": "\n".join(sorted(LINES, reverse=True)).encode(),
    "columns reversed": "\n".join(",".join(x.split(",")[::-1]) for x in LINES).encode(),
    "extra columns": "\n".join(f'n,{x},"a; b,\nc"' for x in LINES).encode(),
    "empty rows": f"\n{REFERENCE_CSV},,\n , ,\n\n".encode(),
    "backslashes": REFERENCE_CSV.replace("/", "\\").encode(),
    "spaces": REFERENCE_CSV.replace(",", " , ").replace("\n", "\xa0\n").encode(),
    "uppercase": REFERENCE_CSV.upper().encode(),
    "underscores": REFERENCE_CSV.replace("é t", "é_t").encode(),
    "decomposed accents": REFERENCE_CSV.replace("é", "e\u0301").encode(),
    "leading zeros removed": REFERENCE_CSV.replace("007", "7").encode(),
    "duplicate row": f"{REFERENCE_CSV}./scans/a.ply,Chair,\nscans/a.ply,,\n".encode(),
}


@pytest.fixture
def table_path(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "abcdé":
        (tmp_path / f"scans/{name}.ply").touch()
    return tmp_path / "labels.csv"


def read_error_message(table_path, content, classes=CLASSES):
    table_path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(PcdaError) as caught:
        read_labels(table_path, classes)
    return str(caught.value)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_identically_and_round_trip(table_path, variant):
    expected = [("a", "chair"), ("c", "007"), ("d", "unknown"), ("é", "Café table")]
    rows = [
        LabelRow(table_path.parent / f"scans/{n}.ply", label, n == "é") for n, label in expected
    ]
    table_path.write_bytes(CSV_VARIANTS[variant])
    assert sorted(read_labels(table_path, CLASSES)) == rows
    table_path.write_bytes(LabelTable.read(table_path).to_bytes())
    assert sorted(read_labels(table_path, CLASSES)) == rows


def test_appending_rows_preserves_extra_columns_and_delimiter(table_path):
    table_path.write_text('who;label;file\nme;Chair;scans\\a.ply;"x;y"\n')
    extended = LabelTable.read(table_path).append_rows([table_path.parent / "scans/b.ply"], "check")
    assert extended.to_bytes().decode().splitlines() == [
        "file;label;use;who;",
        'scans\\a.ply;Chair;;me;"x;y"',
        "scans/b.ply;;check;;",
    ]


def test_error_lists_every_invalid_row_by_number(table_path):
    rows = [
        "scans/a.ply,chiar",
        "",
        "scans/missing.ply,CHAIRS",
        "scans/missing_but_empty.ply,",
        ",chair",
        "scans/b.ply,chair,chekc",
        "scans/c.ply,chair",
        "scans/c.ply,007",
        "scans/c.ply,chair,check",
        f"{'x' * 5000},chair",
    ]
    message = read_error_message(table_path, "\n".join(["file,label,use", *rows]))
    for expected in [
        "Row 2: The label 'chiar' is not a class name. Did you mean 'chair'?",
        "Row 4: The file 'scans/missing.ply' does not exist",
        "Row 4: The label 'CHAIRS' is not a class name. Did you mean 'chair'?",
        "Row 6: The file cell is empty",
        "Row 7: 'chekc' is not a valid value of the column 'use'. Did you mean 'check'?",
        "Row 9: The file 'scans/c.ply' is labeled '007' (train) here, but 'chair' (train) in row 8",
        "Row 10: The file 'scans/c.ply' is labeled 'chair' (check)",
        "Row 11: The file 'xxx",
        f"table's directory, {table_path.parent}",
    ]:
        assert expected in message
    assert "Row 5" not in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\xff", "is a workbook"),
        (b"", "no columns named 'file' and 'label'"),
        (bytes(range(256)), "no columns named 'file' and 'label'"),
        ("x,y,z\n1,2,3\n", "no columns named 'file' and 'label'"),
        ("file,label,Label\n", "more than one column named 'label'"),
        ('file,label\nscans/a.ply,"chair\nscans/b.ply,chair\n', "Row 2 of"),
        ("file,label,use;\nscans/a.ply,,train;chair\n", "Text to Columns"),
        ("file,label\nscans/a.ply,7\n", "'7' is ambiguous: it matches '07' and '007'"),
    ],
)
def test_invalid_table_error_names_the_cause(table_path, content, cause):
    assert cause in read_error_message(table_path, content, ["07", "007"])


def test_any_label_marks_a_segmentation_row_as_done(table_path):
    table_path.write_text("file,label\nscans/a.ply,x\nscans/b.ply, \nscans/a.ply,done\n")
    assert read_labels(table_path, ["1", "2"], parts=True) == [
        LabelRow(table_path.parent / "scans/a.ply", "done", False)
    ]


def test_relative_path_is_valid_from_a_symlinked_table_directory(table_path):
    (link_target := table_path.parent / "a/b").mkdir(parents=True)
    (link := table_path.parent / "link").symlink_to(link_target)
    file = table_path.parent / "scans/a.ply"
    assert (
        LabelTable(link / "t.csv").append_rows([file], "train").lines[0].cells[0]
        == "../../scans/a.ply"
    )


SPECIAL_TEXT = st.text(
    st.sampled_from("=+-@'\",;\\ \t\n\xa0\N{MINUS SIGN}aé中7"), min_size=1, max_size=6
)


@given(
    SPECIAL_TEXT | st.just(os.fsdecode(b"caf\xe9")),
    SPECIAL_TEXT.filter(lambda name: name == name.strip()),
)
def test_special_characters_are_escaped_and_round_trip(stem, name):
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, f"{stem}.ply").resolve()).touch()
        table = LabelTable(file.with_name("labels.csv")).append_rows([file], "train")
        table.lines[0].cells[1] = escape_csv_cell(name)
        table.path.write_bytes(table.to_bytes())
        cells = list(csv.reader(io.StringIO(table.to_bytes().decode())))[1]
        assert not any(map(FORMULA_PATTERN.match, cells))
        assert read_labels(table.path, [name, "other"]) == [LabelRow(file, name, False)]


def test_label_table_does_not_import_higher_layers():
    process = run_python("-c", "import sys, pcda.io.label_table; print(*sys.modules)")
    assert "pcda.io.label_table" in process.stdout.split()
    assert not {"pcda.apis", "pcda.datasets", "pcda.engine"} & set(process.stdout.split())


@pytest.mark.parametrize(("encoding", "text"), [("cp932", "表の傷"), ("cp1251", "стул")])
@pytest.mark.parametrize(
    "template",
    ["file,label,note\n{row},{text}", "file,label,{text}\n{row}", "file,label\n{row}\n{text}.ply,"],
)
def test_unknown_code_page_is_readable_but_not_rewritable(table_path, template, encoding, text):
    table_path.write_bytes(template.format(row="scans/a.ply,chair", text=text).encode(encoding))
    assert [row.label for row in read_labels(table_path, CLASSES)] == ["chair"]
    with pytest.raises(PcdaError, match=r"encoding of .* is not UTF-8"):
        LabelTable.read(table_path)


def test_class_name_in_an_unknown_code_page_error_names_the_encoding(table_path):
    content = "file,label\nscans/a.ply,стул\n".encode("cp1251")
    assert "encoding is not UTF-8" in read_error_message(table_path, content, ["стул"])


def test_unicode_notes_round_trip_unchanged(table_path):
    text = "file,label,use,note\r\nscans/a.ply,chair,,表\xa0\N{MINUS SIGN}5\r\n"
    table_path.write_bytes(text.encode("utf-8-sig"))
    assert LabelTable.read(table_path).to_bytes() == table_path.read_bytes()
