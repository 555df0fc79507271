"""Inference on an entire dataset during training."""

from collections.abc import Iterator
from dataclasses import replace

from mmengine.dist import all_gather_object
from torch import Tensor

from pcda.clouds import take_first_points
from pcda.datasets import OrderedLoader, PointCloudDataset
from pcda.engine.trainer import Trainer
from pcda.models import Prediction


def build_unsharded_loader(runner: Trainer, dataset: PointCloudDataset) -> OrderedLoader:
    """Return a loader that yields all of `dataset` in this process, at the training batch size."""
    loader = runner.train_dataloader
    return OrderedLoader(
        dataset, loader.num_points, loader.batch_size, loader.device, sharded=False
    )


def build_simulated_loader(
    runner: Trainer, dataset: PointCloudDataset, scan_count: int, seed: int
) -> OrderedLoader:
    """Return a loader of about `scan_count` class-balanced simulated scans of `dataset`.

    Args:
        runner: The trainer, whose loader provides the simulator.
        dataset: The labeled source clouds.
        scan_count: The number of scans.
        seed: The seed of the simulation.

    Returns:
        A loader that yields all scans in every process.
    """
    train_loader = runner.train_dataloader
    max_count = runner.max_iters * train_loader.batch_size  # This keeps short runs short.
    loader = build_unsharded_loader(
        runner, dataset.sample_class_balanced(min(scan_count, max_count))
    )
    return replace(loader, simulator=train_loader.simulator, seed=seed)


def predict_dataset(
    runner: Trainer, dataset: PointCloudDataset
) -> Iterator[tuple[Prediction, Tensor]]:
    """Predict on the first `num_points` points of each cloud.

    Batches are sharded across processes, and every process receives all results.

    Args:
        runner: The trainer.
        dataset: The clouds to predict on.

    Yields:
        Each batch's prediction and its labels: `[B]`, `[B, N]`, or empty without labels.
    """
    loader, network = runner.train_dataloader, runner.network
    shard = iter(OrderedLoader(dataset, loader.num_points, loader.batch_size, loader.device))
    for _ in range(0, len(dataset), loader.batch_size * runner.world_size):
        local_tensors = []
        if batch := next(shard, None):
            clouds = take_first_points(batch, loader.num_points)
            local_tensors = [*network.predict(clouds), clouds.get("labels", clouds["counts"][:0])]
        for tensors in filter(None, all_gather_object([tensor.cpu() for tensor in local_tensors])):
            features, probabilities, labels = (tensor.to(loader.device) for tensor in tensors)
            yield Prediction(features, probabilities), labels
