"""Tests that the benchmark scripts, which are too slow for CI, refer to existing code."""

import ast
import runpy
from pkgutil import resolve_name

import pytest
from helpers import ROOT

BENCHMARKS = ROOT / "benchmarks"


@pytest.mark.parametrize("path", sorted(BENCHMARKS.rglob("*.py")), ids=lambda path: path.name)
def test_pcda_imports_resolve(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pcda"):
            for alias in node.names:
                assert resolve_name(f"{node.module}.{alias.name}") is not None


def test_timed_stage_targets_are_callable():
    for targets in runpy.run_path(BENCHMARKS / "stages.py")["STAGES"].values():
        for target in targets:
            assert callable(resolve_name(f"pcda.{target}")), target


def test_gpu_check_test_files_exist():
    script = runpy.run_path(BENCHMARKS / "gpu_check.py")
    for file, _ in {**script["GRAPH_TESTS"], **script["OTHER_TESTS"]}.values():
        assert (ROOT / "tests" / file).is_file(), file
