"""Times training steps with and without `--amp`, interleaved, so that host load affects both."""

import statistics
import timeit

from jobs import JOBS
from tabulate import tabulate

REPEAT_COUNTS = {
    "DGCNN training, 32 x 1024": 6,
    "PointNet training, 32 x 1024": 8,
    "iteration of the default": 60,
}

if __name__ == "__main__":
    rows = []
    for job, repeat_count in REPEAT_COUNTS.items():
        steps = [JOBS[job].build_step(variant) for variant in ("pcda", "amp")]
        times = [[timeit.timeit(step, number=1) for step in steps] for _ in range(repeat_count + 1)]
        fp32_seconds, bf16_seconds = map(statistics.median, zip(*times[1:], strict=True))
        rows.append([job, fp32_seconds, bf16_seconds, fp32_seconds / bf16_seconds])
    print(tabulate(rows, ["Job", "float32, s", "--amp, s", "Ratio"], "github", floatfmt=".3g"))
