"""Warnings, and output in an encoding that cannot represent every class name."""

import logging
import os

from helpers import run_python

from pcda.utils.logging import add_log_file, logger, print_log, print_warning, reset_warnings

PRINT_SCRIPT = """
import sys
from pcda.utils.logging import configure_stdout
configure_stdout()
for stream in sys.stdout, sys.stderr:
    print("\\u6905 caf\\xe9", file=stream)
assert "torch" not in sys.modules
"""


def test_each_distinct_warning_prints_once_until_reset(capsys):
    reset_warnings()
    for message in "First.", "Second.", "First.":
        print_warning(message)
    assert capsys.readouterr().out == "Warning: First.\nWarning: Second.\n"
    reset_warnings()
    print_warning("First.")
    assert capsys.readouterr().out == "Warning: First.\n"


def test_piped_stdout_and_stderr_escape_unencodable_characters():
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    process = run_python("-c", PRINT_SCRIPT, env=environment, encoding="cp1252")
    assert process.returncode == 0, process.stderr
    assert process.stdout == process.stderr == "\\u6905 café\n"


def test_print_log_escapes_for_stdout_and_writes_utf8_to_the_log(tmp_path, monkeypatch):
    handler = logging.FileHandler(tmp_path / "run.log", encoding="cp1252")
    monkeypatch.setattr(logger, "handlers", [])
    add_log_file(handler)
    with (
        (tmp_path / "stdout").open("w", encoding="cp1252") as stdout,
        monkeypatch.context() as patch,
    ):
        patch.setattr("sys.stdout", stdout)
        print_log("椅 café \udcff")  # the surrogate is an undecodable byte of a file name
    handler.close()
    assert (tmp_path / "stdout").read_text("cp1252") == "\\u6905 café \\udcff\n"
    assert (tmp_path / "run.log").read_text("utf-8") == "椅 café \\udcff\n"
