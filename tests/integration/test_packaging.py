"""Tests of the built wheel, of import costs, and of restricted environments."""

import os
import shutil
import zipfile

import pytest
from helpers import ROOT, build_train_arguments, run_python

from pcda.config.builtin_configs import list_config_names
from pcda.utils.cache_directory import get_cache_directory

# Like OpenCV's loader, this module modifies sys.path before it raises.
BROKEN_OPENCV = """
import sys
sys.path.insert(0, "opencv")
raise ImportError("libGL.so.1: cannot open shared object file")
"""
WITHOUT_OPEN3D = """
import sys
sys.modules["open3d"] = sys.modules["pkg_resources"] = None
import pcda.cli
assert "site" in pcda.__file__, pcda.__file__
sys.exit(pcda.cli.main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_wheel_trains_without_open3d_libgl_or_writable_cache_directory(class_directories, tmp_path):
    source = tmp_path / "source"
    for name in "pcda", "configs":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.py", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    build_process = run_python(
        "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source
    )
    assert build_process.returncode == 0, build_process.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"pcda/configs/{name}.py" for name in list_config_names()} < set(wheel.namelist())
        web_assets = [
            *ROOT.glob("pcda/annotation/web/*.*"),
            *ROOT.glob("pcda/annotation/web/*/three.*"),
        ]
        assert {path.relative_to(ROOT).as_posix() for path in web_assets} < set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    command = build_train_arguments(
        "glrv/small_folder", class_directories, "run", options={"backend": "portable"}
    )
    (tmp_path / "site/cv2.py").write_text(BROKEN_OPENCV)
    # A regular file blocks directory creation even for root, which ignores permissions.
    (blocking_file := tmp_path / "site/pcda/ops/cpu/__pycache__").touch()
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    for name in "HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NUMBA_CACHE_DIR":
        environment[name] = str(blocking_file / name)
    process = run_python("-c", WITHOUT_OPEN3D, *command, cwd=tmp_path, env=environment)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "run/metrics.json").exists()


def test_help_does_not_import_torch_numpy_or_mmengine():
    process = run_python("-X", "importtime", "-m", "pcda", "train", "--help")
    assert "--source" in process.stdout
    assert not {"torch", "numpy", "mmengine"} & set(process.stderr.split())


def test_predict_does_not_import_training_dependencies(glrv_run, class_directories, tmp_path):
    inputs = (
        glrv_run / "best.pth",
        class_directories[1] / "chair/test",
        "--out",
        tmp_path / "out.csv",
    )
    process = run_python("-X", "importtime", "-m", "pcda", "predict", *inputs)
    assert "Wrote 7 predictions" in process.stdout
    training_modules = {"mmengine.optim", "mmcv", "matplotlib", "pandas", "sympy", "torch._dynamo"}
    assert not training_modules & set(process.stderr.split())


@pytest.mark.parametrize(
    ("opencv_source", "expected_output"),
    [(BROKEN_OPENCV, "cannot be loaded: libGL.so.1"), ("def imread(name): print('real')", "real")],
)
def test_opencv_is_stubbed_only_on_import_error_and_reports_cause(
    opencv_source, expected_output, tmp_path
):
    (tmp_path / "cv2.py").write_text(opencv_source)
    script = "import sys, pcda, cv2; assert 'opencv' not in sys.path; cv2.imread('a.png')"
    process = run_python("-c", script, cwd=tmp_path)
    assert expected_output in process.stdout + process.stderr


def test_cache_directory_falls_back_when_home_is_not_writable(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("PCDA_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: tmp_path / "home" / name)
    assert get_cache_directory() == tmp_path / "home/pcda"
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()
    (get_cache_directory() / "data").write_text("kept")
    assert (get_cache_directory() / "data").read_text() == "kept"
    assert capsys.readouterr().out.count("Set PCDA_CACHE") == 1
