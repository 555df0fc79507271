"""Measures the regret of four label-free checkpoint selection criteria against the best epoch.

A run records its epochs if this directory is on the Python path, and its config has

    custom_imports = dict(imports=["checkpoint_choice"])
    custom_hooks = [dict(type="RecordChoices")]

Then: python benchmarks/checkpoint_choice.py RUN_DIRECTORY...
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from mmengine.evaluator import Evaluator
from mmengine.hooks import Hook
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score
from torch.nn import functional

from pcda.engine import Trainer, build_metric
from pcda.engine.scoring import build_ordered_loader
from pcda.registry import HOOKS

RECORD_FILE_NAME = "choices.csv"
MAX_CLOUD_COUNT = 400


@HOOKS.register_module()
class RecordChoices(Hook):
    """Records each criterion and the target score, which reads the target's train labels.

    The hook is diagnostic only, and does not affect training.
    """

    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []

    @torch.no_grad()
    def after_val_epoch(self, runner: Trainer, metrics: dict[str, float]) -> None:
        loader = runner.train_dataloader
        target = replace(loader.target, classes=loader.dataset.classes).select_subset(
            slice(MAX_CLOUD_COUNT)
        )
        evaluator, features, batch_probabilities = (
            Evaluator(build_metric(runner.cfg, "target")),
            [],
            [],
        )
        for clouds in build_ordered_loader(runner.cfg, target):
            output = runner.network.predict(clouds)
            evaluator.process(
                [{"predicted": p.argmax(-1)} for p in output.probabilities.cpu()], clouds
            )
            features.append(functional.normalize(output.features).cpu())
            batch_probabilities.append(output.probabilities.flatten(0, -2).cpu())
        probabilities = torch.cat(batch_probabilities)
        row = {
            "target": next(iter(evaluator.evaluate(len(target)).values())),
            "source validation": next(iter(metrics.values())),
            "last epoch": runner.epoch,
            "BNM": float(torch.linalg.matrix_norm(probabilities, "nuc")),
        }
        if not runner.network.is_segmentation:
            clusters = KMeans(len(target.classes), random_state=0).fit_predict(torch.cat(features))
            row["ClassAMI"] = adjusted_mutual_info_score(clusters, probabilities.argmax(1))
        self.rows.append(row)
        pd.DataFrame(self.rows).to_csv(runner.run_directory.path / RECORD_FILE_NAME, index=False)


def compute_regrets(path: Path) -> pd.Series:
    """Return the best target score minus that of the epoch which each criterion selects."""
    epochs = pd.read_csv(path)[::-1]  # ties resolve to the later epoch
    target_scores = epochs.pop("target")
    return target_scores.max() - epochs.idxmax().map(target_scores)


if __name__ == "__main__":
    runs = pd.DataFrame(
        compute_regrets(path)
        for directory in sys.argv[1:]
        for path in Path(directory).rglob(RECORD_FILE_NAME)
    )
    print(runs.agg(["count", "mean", "max"]).T.round(1).to_markdown())
