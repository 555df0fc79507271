"""Compares estimates of target accuracy that need no target labels, over finished runs.

python benchmarks/estimates.py benchmarks/metrics/estimates.csv RUN [RUN ...]
"""

import argparse
from pathlib import Path

import pandas as pd
import torch

from pcda.apis import load_config
from pcda.apis.loading import restore_run
from pcda.checkpoint.saved_run import SavedRun
from pcda.datasets.splits import select_scored_split
from pcda.engine.scoring import build_ordered_loader, build_source_loaders


@torch.no_grad()
def compute_estimates(run: Path) -> dict[str, float]:
    """Return the true target accuracy of `run` and its label-free estimates, in percent."""
    cfg = load_config(run / "config.py")
    saved_run = SavedRun.read(run / "best.pth")
    (model, scenario), classes = restore_run(cfg, saved_run), saved_run.classes
    val = scenario.split_train_val("source", scenario.load_dataset("source", classes))[1]
    *_, simulated_loader = build_source_loaders(cfg, val, saved_run.load_simulator()).values()
    (target,) = select_scored_split(scenario.load_dataset("target", classes), "test").values()
    results = []
    for loader in (
        simulated_loader,
        build_ordered_loader(cfg, target.select_subset(target.get_class_indices() >= 0)),
    ):
        rows = [
            (*model.predict(clouds).probabilities.max(1), clouds["labels"]) for clouds in loader
        ]
        confidence, predicted, labels = map(torch.cat, zip(*rows, strict=True))
        results.append((confidence, (predicted == labels).float().mean()))
    (source_confidence, source_accuracy), (confidence, accuracy) = results
    estimates = {
        "True accuracy": accuracy,
        "Simulated validation": source_accuracy,
        "Mean confidence": confidence.mean(),
        # Guillory et al. (2021), and Garg et al. (2022)
        "Difference of confidences": source_accuracy + confidence.mean() - source_confidence.mean(),
        "Thresholded confidence": (confidence > source_confidence.quantile(1 - source_accuracy))
        .float()
        .mean(),
    }
    return {name: round(100 * float(value), 2) for name, value in estimates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "runs", nargs="+", type=Path, help="work directories, as `<method>/<pair>/seed<N>`"
    )
    args = parser.parse_args()
    rows = [
        {"method": run.parts[-3], "pair": run.parts[-2], **compute_estimates(run)}
        for run in args.runs
    ]
    pd.DataFrame(rows).to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
