"""Device selection, and the warning for a GPU that torch cannot use."""

import os
import re
import subprocess
from typing import NamedTuple

import torch

INSTALL_URL = "https://pytorch.org/get-started/locally/"


class _CudaBuild(NamedTuple):
    """An official torch build, with the GPUs and the driver that it requires."""

    version: str
    min_capability: float
    max_capability: float
    min_driver: int


# The builds that exist for every supported torch release, newest first.
_CUDA_BUILDS = (_CudaBuild("13.0", 7.5, 12.1, 580), _CudaBuild("12.6", 5.0, 9.0, 525))


def _is_gpu_supported() -> bool:
    """Return whether the torch build has kernels for the GPU.

    A kernel runs on GPUs with the same major compute capability and an equal or higher minor one.
    """
    major, minor = torch.cuda.get_device_capability()
    architectures = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not architectures:  # a ROCm build
        return True
    return any(10 * major <= int(number) <= 10 * major + minor for number in architectures)


def get_default_device() -> torch.device:
    """Return the CUDA device if the installed torch build can use it, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() and _is_gpu_supported() else "cpu")


def _query_gpu(field: str) -> str:
    """Return one `nvidia-smi` field of the first GPU, or an empty string if the query fails."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return process.stdout.strip().partition("\n")[0]


def _format_install_advice(capability: str, driver: str) -> str:
    """Recommend a torch build for a compute capability such as "8.6" and a driver version."""
    if not all(re.fullmatch(r"\d+(\.\d+)+", version) for version in (capability, driver)):
        return f"Update the driver, and install a torch build for this GPU from {INSTALL_URL}."
    builds = [
        build
        for build in _CUDA_BUILDS
        if build.min_capability <= float(capability) <= build.max_capability
    ]
    if not builds:
        return f"pcda knows no torch build for compute capability {capability}. See {INSTALL_URL}."
    driver_major = int(driver.partition(".")[0])
    build = next((build for build in builds if build.min_driver <= driver_major), builds[-1])
    steps = []
    if driver_major < build.min_driver:
        steps.append(f"Update the driver to version {build.min_driver} or later.")
    if torch.version.cuda != build.version:
        release = torch.__version__.partition("+")[0]
        index_url = f"https://download.pytorch.org/whl/cu{build.version.replace('.', '')}"
        steps.append(
            f"Install the CUDA {build.version} build of torch:\n"
            f"  pip install --force-reinstall torch=={release} --index-url {index_url}"
        )
    return " ".join(steps) or "Check that CUDA_VISIBLE_DEVICES and any container expose the GPU."


def format_unused_gpu_warning() -> str | None:
    """Explain why an installed NVIDIA GPU is not used, and how to enable it.

    Returns:
        The warning, or None if the GPU is used, is absent or is hidden by `CUDA_VISIBLE_DEVICES`.
    """
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or get_default_device().type == "cuda" or not (name := _query_gpu("name")):
        return None
    # Old drivers reject `compute_cap`, so each field has a separate query.
    driver, capability = _query_gpu("driver_version"), _query_gpu("compute_cap")
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    return (
        f"This machine has a GPU ({name}, driver {driver}), but torch {torch.__version__}, built "
        f"for {build}, cannot use it, so training runs on the CPU. "
        + _format_install_advice(capability, driver)
    )
