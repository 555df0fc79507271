"""Measures the gain from a few target labels, which are read from class directory names.

    python benchmarks/few_labels.py run/best.pth out --counts 30 100 --draws 0 1 2 [--random]

Each run is written to `out/<selection>_<count>/<pair>/seed<N>`, which is the layout of a sweep.
"""

import argparse
import csv
from itertools import product
from pathlib import Path

from pcda.apis import label, train
from pcda.checkpoint.saved_run import SavedRun
from pcda.config.defaults import load_default_config

INHERITED_DATA_KEYS = "source", "target", "source_unit", "target_unit", "score_on"


def write_label_table(run: SavedRun, table: Path, count: int, seed: int, use_random: bool) -> None:
    """Write `count` labels to `table`; `use_random` takes the uniformly sampled validation rows."""
    target = Path(run.config["data"]["target"])
    counts = (0, count) if use_random else (count, 0)
    files = label(run.path, target, *counts, out=table.with_name("empty.csv"), seed=seed)
    with table.open("w", newline="") as file:
        # For segmentation, the label is the split's name, and any text marks a scan as labelled.
        rows = [(path, path.relative_to(target).parts[0]) for path in files]
        csv.writer(file).writerows([("file", "label"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[30])
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--random", action="store_true", help="select scans uniformly at random")
    args = parser.parse_args()
    run = SavedRun.read(args.checkpoint)
    data = run.config["data"]
    pair = "_to_".join(Path(data[role]).name for role in ("source", "target"))
    for seed, count in product(args.draws, args.counts):
        directory = args.out / f"{'random' if args.random else 'chosen'}_{count}/{pair}/seed{seed}"
        directory.mkdir(parents=True)
        write_label_table(run, directory / "labels.csv", count, seed, args.random)
        options = {f"data.{key}": data[key] for key in INHERITED_DATA_KEYS if data.get(key)}
        options["data.labels"] = str(directory / "labels.csv")
        options["randomness.seed"] = seed
        options.update(load_from=str(run.path), work_dir=str(directory), report=False)
        train(load_default_config(options))


if __name__ == "__main__":
    main()
