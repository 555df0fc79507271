"""GPU selection and installation advice, with a mocked torch build and a mocked `nvidia-smi`."""

import os

import pytest
import torch
from helpers import run_training

from pcda.utils.devices import format_unused_gpu_warning, get_default_device

CUDA_126 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CUDA_130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def mock_unused_gpu(tmp_path, monkeypatch):
    def install_nvidia_smi(name, capability, driver, cuda_version=None):
        (executable := tmp_path / "nvidia-smi").write_text(
            "#!/bin/sh\ncase $1 in\n"
            f"*=name) echo '{name}';;\n"
            f"*=driver_version) echo '{driver}';;\n"
            f"*=compute_cap) {f'echo {capability}' if capability else 'exit 2'};;\n"
            "esac\n"
        )
        executable.chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", cuda_version)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return install_nvidia_smi


@pytest.mark.parametrize(
    ("architectures", "capability", "expected"),
    [
        (CUDA_126, (6, 1), "cuda"),
        (CUDA_126, (8, 9), "cuda"),
        (CUDA_126, (3, 7), "cpu"),
        (CUDA_126, (10, 0), "cpu"),
        (CUDA_126, (12, 0), "cpu"),
        (CUDA_130, (7, 0), "cpu"),
        (CUDA_130, (12, 1), "cuda"),
        (["gfx90a"], (9, 0), "cuda"),
    ],
)
def test_gpu_is_selected_only_if_torch_has_kernels_for_it(
    architectures, capability, expected, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert get_default_device().type == expected


@pytest.mark.parametrize(
    ("gpu", "installed_cuda", "expected_build", "expected_driver"),
    [
        (("RTX 5090", "12.0", "580.65.06"), "12.6", "cu130", None),
        (("RTX 5090", "12.0", "570.86"), None, "cu130", "version 580"),
        (("RTX 5090", "12.0", "570.86"), "13.0", None, "version 580"),
        (("RTX 4090", "8.9", "580.65.06"), None, "cu130", None),
        (("Tesla T4", "7.5", "535.104"), "13.0", "cu126", None),
        (("Tesla T4", "7.5", "515.43"), "13.0", "cu126", "version 525"),
        (("GTX 1080", "6.1", "580.65.06"), "13.0", "cu126", None),
        (("Tesla K80", "3.7", "470.57"), "13.0", None, None),
        (("Tesla T4", "", "470.57"), "13.0", None, "Update the driver"),
    ],
)
def test_advice_names_a_build_for_the_gpu_and_driver(
    gpu, installed_cuda, expected_build, expected_driver, mock_unused_gpu
):
    mock_unused_gpu(*gpu, installed_cuda)
    warning = format_unused_gpu_warning()
    assert gpu[0] in warning
    assert warning.endswith(expected_build) if expected_build else "pip install" not in warning
    assert expected_driver in warning if expected_driver else "Update the driver" not in warning


def test_hidden_gpu_gives_no_warning(mock_unused_gpu, monkeypatch):
    mock_unused_gpu("Tesla T4", "7.5", "535.104")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert format_unused_gpu_warning() is None


def test_training_warns_about_an_unusable_gpu(mock_unused_gpu, class_directories, tmp_path, capsys):
    mock_unused_gpu("Tesla T4", "7.5", "535.104")
    run_training("source_only/small_folder", class_directories, tmp_path / "run", "--epochs", 1)
    output = capsys.readouterr().out
    assert "Tesla T4, driver 535.104" in output and "pip install" in output
