"""Times pcda against plain implementations, on the GPU if there is one, and prints a table.

Every variant of every job runs in a separate process, which isolates its peak memory.
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import time

import torch
from jobs import JOBS
from jobs.common import DEVICE
from tabulate import tabulate

from pcda import ops
from pcda.ops.products import use_tf32

ON_GPU = DEVICE.type == "cuda"


def measure_job(job: str, variant: str, budget: float) -> dict[str, float]:
    """Return the median time of the calls within `budget` seconds, and the peak memory.

    The first call is a warm-up. The plain variant needs none on a CPU, so its first call is the
    measurement if that exceeds `budget`.
    """
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = "torch defaults" in variant
    seconds: list[float] = []
    elapsed: list[float] = []
    backend = next((name for name in ("triton", "portable") if name in variant), "auto")
    with ops.using(backend), use_tf32("tf32" in variant):
        step = JOBS[job].build_step(variant)
        while len(seconds) < 2 or sum(elapsed[1:]) < budget:
            start = time.perf_counter()
            reported_seconds = step()
            if ON_GPU:
                torch.cuda.synchronize()
            elapsed.append(time.perf_counter() - start)
            seconds.append(reported_seconds if type(reported_seconds) is float else elapsed[-1])
            if variant == "plain" and not ON_GPU and elapsed[0] > budget:
                break
    resident_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak_bytes = torch.cuda.max_memory_allocated() if ON_GPU else resident_bytes
    return {"seconds": statistics.median(seconds[1:] or seconds), "mib": peak_bytes / 2**20}


def benchmark_variants(job: str, budget: float, skipped: list[str]) -> list[list[str]]:
    rows, baseline = [], None
    pcda_variants = ["pcda", "portable"] if ON_GPU else ["pcda"]
    for variant in [*pcda_variants, *JOBS[job].baselines]:
        if variant in skipped:
            continue
        command = [sys.executable, __file__, job, "--variant", variant, "--seconds", str(budget)]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            cause = (
                process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            )
            rows.append([job, variant, f"failed: {cause[:60]}"])
            continue
        measured = json.loads(process.stdout.splitlines()[-1])
        baseline = baseline or measured
        seconds, ratio = measured["seconds"], measured["seconds"] / baseline["seconds"]
        rows.append([job, variant, f"{seconds:.3g}", f"{measured['mib']:.0f}", f"{ratio:.1f}"])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="?", default="", help="a regular expression for job names")
    parser.add_argument("--seconds", type=float, default=3, help="the time budget per variant")
    parser.add_argument(
        "--skip", nargs="+", default=[], metavar="VARIANT", help="variants to skip, such as open3d"
    )
    parser.add_argument("--variant", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.variant:
        print(json.dumps(measure_job(args.jobs, args.variant, args.seconds)))
        return
    hardware = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    selected_jobs = [job for job in JOBS if re.search(args.jobs, job)]
    rows = [
        row for job in selected_jobs for row in benchmark_variants(job, args.seconds, args.skip)
    ]
    headers = ["Job", "Variant", "Seconds", "Peak MiB", "Ratio to pcda"]
    print(f"torch {torch.__version__}, {hardware}\n")
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
