"""Execute a sweep. Each run is a subprocess, so that a failure does not affect the others."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

import torch
from mmengine import Config

from pcda.checkpoint.serialization import to_serializable
from pcda.config.loading import load_config
from pcda.datasets import Scenario
from pcda.datasets.cache import compute_fingerprint
from pcda.errors import PcdaError, require
from pcda.registry import call_with_options
from pcda.sweeps.plan import Run
from pcda.utils.atomic import write_atomic
from pcda.utils.logging import print_log

MAX_STDERR_LENGTH = 1500  # Characters of a failed run's stderr that are printed.
_CONFIG_LOCK = Lock()  # MMEngine's config loader is not thread-safe.


class RunResult(NamedTuple):
    """The result of a finished run.

    Attributes:
        split: The target split in metrics.json that was evaluated.
        score: The primary metric on that split, in percent.
        seconds: The wall time, summed over all attempts.
        metric: The name of the primary metric in metrics.json.
        balanced_accuracy: The mean recall of the classes in percent, or None for segmentation.
    """

    split: str
    score: float
    seconds: float
    metric: str = "accuracy"
    balanced_accuracy: float | None = None


def execute_runs(
    runs: Sequence[Run], output_directory: Path, job_count: int | None, epochs: int | None
) -> list[RunResult | None]:
    """Train every run that is not up to date, resuming those that were interrupted.

    Args:
        runs: The runs, in execution order.
        output_directory: The parent of all work directories.
        job_count: The number of concurrent runs. None selects one per GPU, or 1 on a CPU.
        epochs: If set, each schedule is rescaled to this number of epochs.

    Returns:
        One result per run, or None for a run that failed.
    """
    idle_environments: SimpleQueue[dict[str, str]] = SimpleQueue()
    for environment in _build_job_environments(job_count):
        idle_environments.put(environment)
    job_count = idle_environments.qsize()

    def execute_and_log(number: int, run: Run) -> RunResult | None:
        name = f"{number}/{len(runs)} {run.row_name}, {run.scenario}, seed {run.seed}"
        environment = idle_environments.get()
        try:
            result = _execute_run(run, output_directory / run.directory, epochs, environment)
        except PcdaError as error:
            print_log(f"{name}: failed. {error}")
            return None
        finally:
            idle_environments.put(environment)
        print_log(f"{name}: {result.metric} {result.score:.1f}")
        return result

    print_log(
        f"Starting {len(runs)} run(s) in {job_count} concurrent job(s). "
        f"Each run writes a train.log under {output_directory}"
    )
    with ThreadPoolExecutor(job_count) as pool:
        return list(pool.map(execute_and_log, range(1, len(runs) + 1), runs))


def _build_job_environments(job_count: int | None) -> list[dict[str, str]]:
    """Return environment variables that divide the GPUs and CPU threads among the jobs."""
    gpu_count = torch.cuda.device_count()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = visible_devices.split(",") if visible_devices else list(map(str, range(gpu_count)))
    job_count = job_count or max(1, gpu_count)
    thread_count = max(1, torch.get_num_threads() // job_count)
    environments = [{"OMP_NUM_THREADS": str(thread_count)} for _ in range(job_count)]
    if gpu_count:
        for index, environment in enumerate(environments):
            environment["CUDA_VISIBLE_DEVICES"] = gpu_ids[index % gpu_count]
    return environments


def _compute_data_fingerprints(cfg: Config) -> list[str] | None:
    """Return the fingerprints of the source and target files, or None if either is missing."""
    scenario = call_with_options(Scenario, cfg.data, "data")
    if not (scenario.is_available("source") and scenario.is_available("target")):
        return None
    return [
        compute_fingerprint(scenario.build_domain(role).entries()) for role in ("source", "target")
    ]


def _build_train_command(run: Run, work_dir: Path, epochs: int | None) -> list[str]:
    # --resume rejects changed settings or training data, and reevaluates a changed test split.
    command = [sys.executable, "-m", "pcda", "train", run.config]
    command += [f"--work-dir={work_dir}", "--resume"]
    if epochs:
        command.append(f"--epochs={epochs}")
    return [*command, "--cfg-options", *(f"{key}={value!r}" for key, value in run.options.items())]


def _execute_run(
    run: Run, work_dir: Path, epochs: int | None, environment: dict[str, str]
) -> RunResult:
    """Train `run`, unless sweep.json records that it finished with the same settings and data."""
    with _CONFIG_LOCK:
        cfg = load_config(run.config, run.options)
    settings = repr([to_serializable(cfg.to_dict()), epochs])
    fingerprints = _compute_data_fingerprints(cfg)
    record_path, metrics_path = work_dir / "sweep.json", work_dir / "metrics.json"
    record: dict[str, Any] = {"seconds": 0}
    if record_path.exists():
        record = json.loads(record_path.read_text())
    is_data_unchanged = fingerprints and record.get("data") == fingerprints
    if not (is_data_unchanged and record.get("finished") == settings and metrics_path.exists()):
        start_time = time.monotonic()
        process = subprocess.run(
            _build_train_command(run, work_dir, epochs),
            env=os.environ | environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        record["seconds"] += time.monotonic() - start_time
        if process.returncode == 0:
            record.update(finished=settings, data=fingerprints or _compute_data_fingerprints(cfg))
        work_dir.mkdir(parents=True, exist_ok=True)
        write_atomic(record_path, json.dumps(record).encode())
        require(
            process.returncode == 0,
            process.stderr.strip()[-MAX_STDERR_LENGTH:]
            or f"pcda train exited with code {process.returncode}.",
        )
    return _read_result(metrics_path, record["seconds"])


def _read_result(metrics_path: Path, seconds: float) -> RunResult:
    """Read the first metric and the balanced accuracy of the last target split."""
    metrics = json.loads(metrics_path.read_text())
    splits = [name for name in metrics if name.startswith("target")]
    require(splits, f"{metrics_path} has no target metrics, because the target has no labels.")
    scores = metrics[splits[-1]]
    metric, score = next(iter(scores.items()))
    return RunResult(splits[-1], score, seconds, metric, scores.get("balanced_accuracy"))
