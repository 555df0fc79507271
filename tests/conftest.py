import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # It must be set before Triton is imported.

from helpers import LENIENT_VOTE, run_training, write_classes, write_parts  # noqa: E402

from pcda.simulation import fitting, mixtures  # noqa: E402
from pcda.utils.logging import reset_warnings  # noqa: E402

# A full simulator fit would take most of the time of a tiny run. Its own tests restore it.
FULL_FIT = {
    (fitting, "ROUND_COUNT"): fitting.ROUND_COUNT,
    (mixtures, "PROBE_STEPS"): mixtures.PROBE_STEPS,
}
fitting.ROUND_COUNT, mixtures.PROBE_STEPS = 1, 60


@pytest.fixture(autouse=True)
def _restore_full_simulator_fit(request, monkeypatch):
    if request.path.parent.name == "simulation":
        for (module, name), value in FULL_FIT.items():
            monkeypatch.setattr(module, name, value)


@pytest.fixture(autouse=True)
def _reset_global_state():
    torch.manual_seed(0)
    reset_warnings()


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    os.environ["PCDA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def class_directories(tmp_path_factory):
    """Return a classification source and target. A test must copy them before modifying them."""
    root = tmp_path_factory.mktemp("class_directories")
    return write_classes(root / "cad", False, ["train"], 10), write_classes(root / "scans", True)


@pytest.fixture(scope="session")
def part_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    return write_parts(root / "cad", False), write_parts(root / "scans", True)


@pytest.fixture(scope="session")
def glrv_run(class_directories, tmp_path_factory, _isolate_cache):
    """Return the work directory of a completed GLRV run."""
    work_dir = tmp_path_factory.mktemp("glrv")
    run_training("glrv/small_folder", class_directories, work_dir, options=LENIENT_VOTE)
    return work_dir
