"""Temperature scaling on the validation labels of `--labels`."""

import torch
from mmengine.hooks import Hook

from pcda.engine.prediction import build_unsharded_loader
from pcda.engine.trainer import Trainer
from pcda.evaluation.confidence import fit_temperature
from pcda.registry import HOOKS


@HOOKS.register_module()
class FitTemperature(Hook):
    """Fits a classifier's softmax temperature before each validation, for every checkpoint."""

    priority = "BELOW_NORMAL"  # After EMAHook has swapped in its weights.

    @torch.no_grad()
    def before_val_epoch(self, runner: Trainer) -> None:
        network = runner.network.eval()
        dataset = runner.given_labels.val if runner.given_labels else None
        if not dataset or network.is_segmentation:
            return
        loader = build_unsharded_loader(runner, dataset)
        probabilities = torch.cat([network.predict(clouds).probabilities for clouds in loader])
        labels = torch.from_numpy(dataset.get_class_indices())
        is_in_distribution = labels >= 0
        network.calibration.temperature = fit_temperature(
            probabilities.cpu()[is_in_distribution], labels[is_in_distribution]
        )


@HOOKS.register_module()
class ResetTemperature(Hook):
    """Resets the temperature before each epoch, to keep validation labels out of training."""

    priority = "HIGHEST"  # Before any hook that predicts, such as RenewPseudoLabels.

    def before_train_epoch(self, runner: Trainer) -> None:
        runner.network.calibration.temperature = 1.0
