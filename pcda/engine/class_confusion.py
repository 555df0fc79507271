"""Reports the pairs of catalog classes that a trained network confuses."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from pcda.datasets import OrderedLoader
from pcda.engine import Trainer
from pcda.models.network import Network

SCANS_PER_CLASS = 40
# A larger catalog is screened with fewer scans, and its most confused pairs are measured again.
MAX_MEASURED_CLASSES, MIN_SCREENING_SCANS_PER_CLASS = 60, 4
MIN_CONFUSION_RATE = 0.15  # Fraction of a pair's scans that are predicted as the other class.
MIN_DISTINCT_SIZE_RATIO = 1.1
MAX_REPORTED_PAIRS = 10


@torch.no_grad()
def _measure_confusion_rates(
    network: Network, loader: OrderedLoader, scans_per_class: int
) -> NDArray[np.float64]:
    """Return the rate of each pair of classes in `loader`, as an upper triangular matrix."""
    dataset = loader.dataset.repeat_to_size(scans_per_class * len(loader.dataset))
    counts = np.zeros((len(dataset.classes), len(dataset.classes)))
    batches = replace(loader, dataset=dataset, sharded=False)
    for clouds in tqdm(batches, "Finding confused classes", leave=False, disable=None, delay=2):
        predicted = network.predict(clouds).probabilities.argmax(1)
        np.add.at(counts, (clouds["labels"].cpu().numpy(), predicted.cpu().numpy()), 1)
    is_measured = counts.any(1)
    fractions = counts / counts.sum(1, keepdims=True).clip(1) * is_measured
    return np.triu(fractions + fractions.T, 1) / 2


def _rank_pairs(rates: NDArray[np.float64], min_rate: float) -> NDArray[np.int64]:
    """Return the class pairs `[P, 2]` with at least `min_rate`, in order of decreasing rate."""
    is_confused = rates >= min_rate
    return np.argwhere(is_confused)[np.argsort(-rates[is_confused], kind="stable")]


def describe_confused_classes(trainer: Trainer, val_loader: OrderedLoader) -> list[str]:
    """Find the class pairs that are confused on simulated scans of a catalog.

    Args:
        trainer: The trainer, with the final weights loaded.
        val_loader: The `source_val` loader, which has a simulator only if the source is a catalog.

    Returns:
        One message for each pair, in order of decreasing confusion rate.
    """
    if not val_loader.simulator:
        return []
    catalog, network = trainer.train_dataloader.dataset, trainer.network.eval()
    classes, measured = catalog.classes, catalog
    if is_screened := len(classes) > 2 * MAX_MEASURED_CLASSES:
        scan_count = SCANS_PER_CLASS * MAX_MEASURED_CLASSES // len(classes)
        scan_count = max(scan_count, MIN_SCREENING_SCANS_PER_CLASS)
        rates = _measure_confusion_rates(network, replace(val_loader, dataset=catalog), scan_count)
        suspects = _rank_pairs(rates, MIN_CONFUSION_RATE / 2)[: MAX_MEASURED_CLASSES // 2]
        if not len(suspects):
            return []
        measured = catalog.select_subset(np.isin(catalog.get_class_indices(), suspects))
    loader = replace(val_loader, dataset=measured)
    rates = _measure_confusion_rates(network, loader, SCANS_PER_CLASS)
    radii = dict(zip(catalog.get_class_indices(), catalog.cache.radii[catalog.rows], strict=True))
    pairs = _rank_pairs(rates, MIN_CONFUSION_RATE).tolist()
    messages = []
    for first, second in pairs[:MAX_REPORTED_PAIRS]:
        message = (
            f"{classes[first]} and {classes[second]} cannot be told apart well: "
            f"{100 * rates[first, second]:.0f}% of their simulated scans are classified as the "
            "other class."
        )
        min_radius, max_radius = sorted([radii[first], radii[second]])
        if catalog.unit is None and max_radius > MIN_DISTINCT_SIZE_RATIO * min_radius:
            message += " They differ in size, so --source-unit and --target-unit would help."
        messages.append(message)
    if len(pairs) > MAX_REPORTED_PAIRS:
        prefix = "At least " if is_screened else ""
        messages.append(f"{prefix}{len(pairs) - MAX_REPORTED_PAIRS} more class pairs are confused.")
    return messages
