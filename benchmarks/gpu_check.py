"""Checks pcda on a GPU, times it, and writes a Markdown report. It downloads nothing.

The stages run in order of priority, and the report is rewritten after each item. Every item runs in
a separate process, which isolates failures. Without a GPU it is a dry run: the same items run on
the CPU, with tiny sizes, emulated CUDA graphs and Triton's interpreter.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from tabulate import tabulate

ROOT = Path(__file__).parents[1]
ON_GPU = torch.cuda.is_available()
STAGES = ("graphs", "default", "tests", "timings", "training")
GRAPHS = "engine/test_graphed_step.py"
GRAPH_TESTS = {  # name -> test file and pytest's -k expression
    "Graphs: GLRV": (GRAPHS, "main_method and glrv"),
    "Graphs: the learnable task": (GRAPHS, "main_method and learnable"),
    "Graphs: source only": (GRAPHS, "main_method and source_only"),
    "Graphs: the default for classes": (GRAPHS, "main_method and default_classes"),
    "Graphs: the default for parts": (GRAPHS, "main_method and default_parts"),
    "Simulation on the device": ("datasets/test_device_builder.py", "test"),
    "Graphs: other methods": (GRAPHS, "other_method"),
    "Graphs: other encoders": (GRAPHS, "other_encoder"),
    "Graphs: portable backend and --amp": (GRAPHS, "other_backend"),
    "Graphs: recapture and fallback": (GRAPHS, "not matches_eager and not match_eager"),
    "Graphs: resuming source only": (GRAPHS, "resumes and source_only"),
    "Graphs: resuming GLRV and the default": (GRAPHS, "resumes and not source_only"),
}
OTHER_TESTS = {
    "Every method, float32": ("integration/test_devices.py", "trains and float32"),
    "Every method, --amp": ("integration/test_devices.py", "trains and amp"),
    "Equality with the CPU": ("integration/test_devices.py", "matches_cpu or preserves"),
    "Resume, predict and export": ("integration/test_devices.py", "resumes"),
    "Triton's kernels": ("ops/test_triton.py", "not ampere"),
    "TF32": ("ops/test_tf32.py", "tf32"),
    "Compiled steps": ("engine/test_compile.py", "not reduce"),
    "Compiled steps, reduce-overhead": ("engine/test_compile.py", "reduce"),
}
ENCODER, GLRV = "DGCNN training, 32 x 1024", "iteration of GLRV"
DEFAULT, SOURCE_ONLY = "iteration of the default", "iteration of source only"
GRAPH_TIMINGS = [
    *((ENCODER, variant) for variant in ("triton, graphs", "plain", "plain, torch defaults")),
    (GLRV, "triton, graphs"),
    (DEFAULT, "triton, graphs"),
    (ENCODER, "triton, graphs, tf32"),
    *((job, "triton") for job in (GLRV, ENCODER, DEFAULT)),
]
OTHER_TIMINGS = [
    *((GLRV, variant) for variant in ("triton, graphs, tf32", "plain", "plain, torch defaults")),
    *(("iteration of the learnable method", variant) for variant in ("triton, graphs", "triton")),
    *((ENCODER, variant) for variant in ("triton, graphs, amp", "portable", "portable, graphs")),
    ("iteration of MetaSets", "pcda"),
    *(("a batch of the default", variant) for variant in ("on device", "pcda")),
    (ENCODER, "plain, compiled"),
    *((SOURCE_ONLY, f"triton, {mode}") for mode in ("graphs", "graphs, compiled")),
    (SOURCE_ONLY, "triton, compiled, reduce-overhead"),
]
GRAPH_OPTION = "train_cfg.cuda_graphs=True"
DEFAULT_RUNS = {  # name -> config overrides
    "graphs, on device": [GRAPH_OPTION, "train_dataloader.on_device=True"],
    "graphs, workers": [GRAPH_OPTION, "train_dataloader.on_device=False"],
}
FULL_SIZE_METHODS = ("glrv", "learnable", "source_only")


class ProcessResult(NamedTuple):
    passed: bool
    last_line: str
    output: str = ""
    seconds: float = 0.0


def run_python(arguments: Sequence[str], timeout: float, **environment: str) -> ProcessResult:
    """Run Python with `arguments` in the repository root, for at most `timeout` seconds."""
    if timeout < 5:
        return ProcessResult(False, "skipped: the total timeout expired")
    if not ON_GPU:
        environment |= {"PCDA_DRY_RUN": "1", "TRITON_INTERPRET": "1"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:  # Unlike a pipe, it does not wait for loader workers.
        try:
            process = subprocess.run(
                [sys.executable, "-u", *arguments],
                cwd=ROOT,
                env=os.environ | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            process = None
        log.seek(0)
        output = log.read().strip()
    if process is None:
        return ProcessResult(False, f"timed out after {timeout:.0f} s", output, timeout)
    last_line = output.rpartition("\n")[2]
    return ProcessResult(process.returncode == 0, last_line, output, time.monotonic() - start)


def format_timings(timings: Mapping[tuple[str, str], ProcessResult]) -> str:
    rows, baseline_seconds = [], {}
    for (job, variant), result in sorted(timings.items(), key=lambda item: item[0][0]):
        if result.passed:
            line = next(line for line in result.output.splitlines() if line.startswith('{"seconds'))
            seconds, mib = json.loads(line).values()
            ratio = seconds / baseline_seconds.setdefault(job, seconds)
            rows.append([job, variant, 1000 * seconds, mib, ratio])
        else:
            rows.append([job, f"{variant}: {result.last_line[:60]}", None, None, None])
    headers = ["Job", "Variant", "ms", "Peak MiB", "Ratio to first variant"]
    return tabulate(rows, headers, "github", floatfmt=".2f")


@dataclass
class GpuCheck:
    """Runs the items until `deadline`, and keeps the report at `report_path` up to date."""

    report_path: Path
    deadline: float
    tests: dict[str, ProcessResult] = field(default_factory=dict)
    timings: dict[tuple[str, str], ProcessResult] = field(default_factory=dict)
    runs: dict[str, ProcessResult] = field(default_factory=dict)

    def get_timeout(self, limit: float = float("inf")) -> float:
        return min(limit, self.deadline - time.monotonic())

    def run_tests(self, groups: Mapping[str, tuple[str, str]], timeout: float) -> None:
        def run_group(group: tuple[str, str]) -> ProcessResult:
            file, pattern = group
            options = ["-q", "-rP", "--tb=short", "-p", "no:cacheprovider", "-k", pattern]
            command = ["-m", "pytest", f"tests/{file}", *options]
            return run_python(command, self.get_timeout(timeout), OMP_NUM_THREADS="1")

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for name, result in zip(groups, pool.map(run_group, groups.values()), strict=True):
                self.tests[name] = result
                self.write_report()

    def run_timings(self, items: Sequence[tuple[str, str]]) -> None:
        for job, variant in items:
            command = ["benchmarks/run.py", job, "--variant", variant, "--seconds", "0.5"]
            self.timings[job, variant] = run_python(command, self.get_timeout(110))
            self.write_report()

    def run_training(self, name: str, arguments: Sequence[str]) -> None:
        """Run `pcda train` from an empty cache, and keep its log, stage times and metrics."""
        work_directory = self.report_path.parent / "gpu_check_runs" / re.sub(r"\W+", "_", name)
        shutil.rmtree(work_directory, ignore_errors=True)
        command = ["benchmarks/stages.py", "train", *arguments, "--work-dir", str(work_directory)]
        with tempfile.TemporaryDirectory() as cache_directory:
            result = run_python(command, self.get_timeout(), PCDA_CACHE=cache_directory)
        metrics_path = work_directory / "metrics.json"
        if result.passed and metrics_path.exists():
            scores = json.loads(metrics_path.read_text()).get("target_test")
            self.runs[name] = result._replace(last_line=json.dumps(scores))
        else:
            self.runs[name] = result._replace(passed=False)

    def format_summary(self) -> str:
        hardware = torch.cuda.get_device_name() if ON_GPU else "no GPU: a dry run, with tiny sizes"
        sections = [f"# GPU check\n\ntorch {torch.__version__}, {hardware}, {os.cpu_count()} cores"]
        for title, results in ("Check", self.tests), ("Training run", self.runs):
            if rows := [[name, item.seconds, item.last_line] for name, item in results.items()]:
                headers = [title, "Seconds", "Result"]
                sections.append(tabulate(rows, headers, "github", floatfmt=".0f"))
        if self.timings:
            sections.append(format_timings(self.timings))
        return "\n\n".join(sections)

    def write_report(self) -> None:
        sections = [self.format_summary()]
        for name, result in [*self.tests.items(), *self.timings.items(), *self.runs.items()]:
            if result.output and (not result.passed or name in GRAPH_TESTS or name in self.runs):
                status = "Output" if result.passed else "Failed"
                sections.append(f"## {status}: {name}\n\n```\n{result.output[-20000:]}\n```")
        self.report_path.write_text("\n\n".join(sections) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=ROOT / "work_dirs/gpu_check.md")
    parser.add_argument("--seconds", type=float, default=460, help="the total timeout")
    parser.add_argument(
        "--stages",
        nargs="+",
        choices=STAGES,
        default=STAGES,
        help="the stages to run; `default` needs --source and --target, `training` also --epochs",
    )
    parser.add_argument("--source", type=Path, help="the labeled class directories to train on")
    parser.add_argument("--target", type=Path, help="the scans to adapt to")
    parser.add_argument("--epochs", type=int, help="the epoch count of each full-size run")
    args = parser.parse_args()
    if bool(args.source) != bool(args.target) or (args.epochs and not args.source):
        parser.error("--source and --target must be given together, and --epochs requires both.")
    return args


def main() -> int:
    args = parse_arguments()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    check = GpuCheck(args.out.resolve(), time.monotonic() + args.seconds)
    data_flags = [
        f"--{name}={path.resolve()}" for name in ("source", "target") if (path := vars(args)[name])
    ]
    if "graphs" in args.stages:
        check.run_tests(GRAPH_TESTS, timeout=150)
        check.run_timings(GRAPH_TIMINGS)
    if "default" in args.stages and data_flags:
        for name, options in DEFAULT_RUNS.items():
            check.run_training(f"default, {name}", [*data_flags, "--cfg-options", *options])
            check.write_report()
    if "tests" in args.stages:
        check.run_tests(OTHER_TESTS, timeout=args.seconds / 2)
    if "timings" in args.stages:
        check.run_timings(OTHER_TIMINGS)
    if "training" in args.stages and args.epochs:
        # Every method trains for all epochs. The runs share the GPU, which inflates their times.
        options = [GRAPH_OPTION, "default_hooks.early_stop=None", "train_dataloader.workers=4"]
        flags = [*data_flags, f"--epochs={args.epochs}", "--cfg-options", *options]
        commands = [[f"{method}/dgcnn_folder", *flags] for method in FULL_SIZE_METHODS]
        with ThreadPoolExecutor() as pool:
            list(pool.map(check.run_training, FULL_SIZE_METHODS, commands))
    check.write_report()
    print(f"{check.format_summary()}\n\nThe full report is {args.out}")
    results = [*check.tests.values(), *check.timings.values(), *check.runs.values()]
    return int(not all(result.passed for result in results))


if __name__ == "__main__":
    sys.exit(main())
