"""Selection of the Triton backend, and thread safety of the Numba backend."""

import importlib.util
import os
import shutil

import pytest
import torch
from helpers import ROOT, run_python

from pcda.ops import backend, portable
from pcda.utils.logging import reset_warnings

THREADS_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numba, numpy as np
from pcda.inference.inferencer import Inferencer

inferencer = Inferencer(sys.argv[1], device="cpu")
clouds = np.random.default_rng(0).normal(size=(32, 4000, 3))
with ThreadPoolExecutor(4) as executor:
    results = list(executor.map(inferencer, clouds))
assert numba.threading_layer() == "workqueue"
for (result,), expected in zip(results, inferencer(clouds), strict=True):
    np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-6)
"""


@pytest.fixture
def include_directory(tmp_path, monkeypatch):
    """Mock an Ampere GPU, and return Python's include directory, which is initially empty."""
    if not (shutil.which("gcc") and importlib.util.find_spec("triton")):
        pytest.skip("requires gcc and Triton")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 6))
    monkeypatch.setattr("sysconfig.get_paths", lambda scheme: {"include": str(tmp_path)})
    monkeypatch.setattr(backend, "_gpu_kernels", None)
    reset_warnings()
    return tmp_path


def test_triton_is_selected_with_a_compiler_and_python_headers(include_directory):
    (include_directory / "Python.h").touch()
    assert backend._is_triton_supported()


@pytest.mark.parametrize("missing", ["python_header", "system_header", "compiler"])
def test_portable_backend_is_selected_if_triton_cannot_build(
    missing, include_directory, monkeypatch, capsys
):
    if missing == "system_header":
        (include_directory / "Python.h").write_text("#include <missing_header.h>\n")
    elif missing == "compiler":
        (include_directory / "Python.h").touch()
        monkeypatch.setenv("CC", str(include_directory / "missing-cc"))
    assert backend.get_kernels(torch.device("cuda"), torch.float32) is portable
    assert "python3-dev" in capsys.readouterr().out


def test_threads_can_share_an_inferencer_under_the_workqueue_layer():
    environment = {**os.environ, "NUMBA_THREADING_LAYER": "workqueue"}
    process = run_python("-c", THREADS_SCRIPT, ROOT / "tests/data/format1.pth", env=environment)
    assert process.returncode == 0, process.stderr
