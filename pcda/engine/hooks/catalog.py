"""Registers a catalog's CAD models to the unlabeled target before training."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from mmengine.hooks import Hook

from pcda.checkpoint.serialization import Checkpoint
from pcda.clouds import UNLABELLED
from pcda.datasets.catalog import is_catalog
from pcda.engine.trainer import Trainer
from pcda.errors import PcdaError, require
from pcda.geometry.units import uses_metric_size
from pcda.labellers import GeometricFit
from pcda.registry import HOOKS
from pcda.utils.logging import print_log, print_warning

if TYPE_CHECKING:
    from pcda.datasets.target_matching import TargetMatches

# With fewer confident fits, the models do not describe the target, so that a failed fit is no
# evidence of an unknown object.
MIN_CONFIDENT_FRACTION = 0.15


@HOOKS.register_module()
class MatchCatalog(Hook):
    """Fits the source's CAD models to the target's crops, once per run.

    The fits calibrate the fitness thresholds that every checkpoint stores for `--models`, measure
    the sensor for the simulator, and are the labels of the labeller `GeometricFit`. The hook does
    nothing unless both units are set and the source is a catalog of model files.

    Args:
        registration: The config of a method in `REGISTRATIONS`.
        max_crops: The maximum number of crops to fit. A larger target is sampled at random.

    Attributes:
        matches: The fits, or None if there are none or the run was resumed.
    """

    priority = "HIGHEST"  # Before FitSimulator.

    def __init__(
        self, registration: Mapping[str, Any] | None = None, max_crops: int = 2000
    ) -> None:
        require(max_crops > 0, f"MatchCatalog: max_crops must be positive, not {max_crops}.")
        self.registration = dict(registration or {"type": "MultiStartICP"})
        self.max_crops, self.is_resumed = max_crops, False
        self.matches: TargetMatches | None = None

    def before_train(self, runner: Trainer) -> None:
        if self.is_resumed:
            return
        loader, labeller = runner.train_dataloader, runner.network.labeller
        labels = torch.full((len(loader.target),), UNLABELLED)
        self.matches = self._match_target(runner)
        if self.matches:
            labels = torch.from_numpy(self.matches.labels)
            self.registration = self.matches.registration
            if loader.simulator:
                loader.simulator.apply_measurements(self.matches.measurements)
        if isinstance(labeller, GeometricFit):
            labeller.labels = labels

    def _match_target(self, runner: Trainer) -> "TargetMatches | None":
        from pcda.datasets.target_matching import match_target  # It compiles Numba kernels.

        data, source = runner.cfg.data, runner.train_dataloader.dataset
        if not uses_metric_size(data) or not data.get("source") or not is_catalog(source):
            return None
        entries = [source.cache.entries[row] for row in source.rows]
        paths = {entry.name: Path(data.source, entry.name) for entry in entries}
        advice = "Training continues without geometric pseudo labels."
        try:
            matches = match_target(
                paths,
                source.get_class_indices().tolist(),
                runner.train_dataloader.target,
                (data.source_unit, data.target_unit),
                self.registration,
                self.max_crops,
            )
        except PcdaError as error:
            print_warning(f"{error} {advice}")
            return None
        confident_count = int((matches.labels >= 0).sum())
        summary = f"The CAD models fit {confident_count:,} of {matches.crop_count:,} crops well."
        if confident_count < MIN_CONFIDENT_FRACTION * matches.crop_count:
            print_warning(
                f"{summary} {advice} Check the units, and that each crop is one view of one model."
            )
            return None
        min_fitness = matches.registration["min_fitness"]
        print_log(f"{summary} A crop with a fitness below {min_fitness:.2f} is unknown.")
        return matches

    def before_save_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint["registration"] = self.registration

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.registration, self.is_resumed = checkpoint["registration"], True
