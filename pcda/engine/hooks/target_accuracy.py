"""A diagnostic that logs accuracy on the target during training."""

import bisect
from collections.abc import Mapping
from dataclasses import replace

import torch
from mmengine.hooks import Hook

from pcda.clouds import UNLABELLED
from pcda.datasets.splits import select_scored_split
from pcda.engine.runner import build_metric
from pcda.engine.scoring import build_ordered_loader, exclude_labeled_scans
from pcda.engine.trainer import Trainer
from pcda.errors import require
from pcda.registry import HOOKS
from pcda.utils.logging import print_log
from pcda.utils.seeding import use_seed


@HOOKS.register_module()
class LogTargetAccuracy(Hook):
    """Logs the target's scores after each epoch, and each round's pseudo-label accuracy.

    These are the curves of GLRV's Figure 5. The hook passes its results only to the log and the
    visualizer, so target labels do not affect the weights, early stopping or checkpoint selection.
    """

    priority = "LOWEST"

    def before_train(self, runner: Trainer) -> None:
        cfg, loader = runner.cfg, runner.train_dataloader
        self.target = replace(loader.target, classes=loader.dataset.classes)
        splits = select_scored_split(self.target.select_all(), cfg.data.get("score_on", "test"))
        loaders = {name: build_ordered_loader(cfg, dataset) for name, dataset in splits.items()}
        self.loaders = exclude_labeled_scans(cfg, loaders, runner.meta["labeled_scan_hashes"])
        require(
            self.loaders,
            "LogTargetAccuracy needs a target split with labels, but the target has none. Remove "
            "it from custom_hooks.",
        )

    def before_train_epoch(self, runner: Trainer) -> None:
        if runner.epoch not in runner.train_loop.round_bounds[1:] or runner.network.is_segmentation:
            return
        labels = torch.from_numpy(self.target.get_class_indices())
        pseudo_labels = runner.train_dataloader.pseudo_labels
        is_correct = (pseudo_labels == labels)[
            (pseudo_labels != UNLABELLED) & (labels != UNLABELLED)
        ]
        if len(is_correct):
            accuracy = 100 * is_correct.double().mean().item()
            _log_scores(runner, runner.epoch + 1, "pseudo_labels", {"accuracy": accuracy})

    @torch.no_grad()
    def after_unvalidated_epoch(self, runner: Trainer) -> None:
        for name, loader in self.loaders.items():
            metric = build_metric(runner.cfg, name)
            metric.dataset_meta = loader.dataset.metainfo
            with use_seed(0):  # A custom encoder may sample random numbers in evaluation mode.
                for clouds in loader:
                    metric.process(clouds, runner.network.val_step(clouds))
            results = metric.evaluate(len(loader.dataset))
            # OOD scores are omitted, because the detector may be from an earlier epoch.
            scores = {
                key.removeprefix(f"{name}/"): score
                for index, (key, score) in enumerate(results.items())
                if index == 0 or key == f"{name}/balanced_accuracy"
            }
            _log_scores(runner, runner.epoch, name, scores)

    def after_val_epoch(self, runner: Trainer, metrics: Mapping[str, float] | None = None) -> None:
        self.after_unvalidated_epoch(runner)


def _log_scores(runner: Trainer, epoch: int, subject: str, scores: Mapping[str, float]) -> None:
    """Log `scores` under the one-based `epoch` and its round."""
    round_number = bisect.bisect_left(runner.train_loop.round_bounds, epoch)
    text = ", ".join(f"{name} {score:.2f}" for name, score in scores.items())
    print_log(f"Diagnostic: epoch {epoch}, round {round_number}, {subject} {text}")
    scalars = {f"diagnostic/{subject}/{name}": score for name, score in scores.items()}
    runner.visualizer.add_scalars(scalars, runner.iter if runner.has_logger_hook else epoch)
