"""The search for confused class pairs, with a network whose errors are known."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pcda.engine.class_confusion import describe_confused_classes


@dataclass
class FakeCatalog:
    """One cloud per class, whose row is its class index."""

    classes: list
    rows: np.ndarray
    cache: SimpleNamespace
    unit: str = "mm"

    def __len__(self):
        return len(self.rows)

    def get_class_indices(self):
        return self.rows

    def select_subset(self, selection):
        return replace(self, rows=self.rows[selection])

    def repeat_to_size(self, min_size):
        return replace(self, rows=np.resize(self.rows, min_size))


@dataclass
class FakeLoader:
    dataset: FakeCatalog | None = None
    simulator: bool = True
    sharded: bool = True

    def __iter__(self):
        return ({"labels": rows} for rows in torch.from_numpy(self.dataset.rows).split(512))


class FakeNetwork(torch.nn.Module):
    """Predicts class 7 for class 3, and the last class for class 1."""

    def __init__(self, class_count):
        super().__init__()
        self.outputs, self.scan_count = torch.eye(class_count), 0
        self.outputs[[3, 1]] = self.outputs[[7, -1]]

    def predict(self, clouds):
        self.scan_count += len(clouds["labels"])
        return SimpleNamespace(probabilities=self.outputs[clouds["labels"]])


@pytest.mark.parametrize("class_count", [10, 1000])
def test_confused_pairs_are_found_with_a_bounded_scan_count(class_count):
    classes, cache = [f"c{index}" for index in range(class_count)], SimpleNamespace()
    cache.radii, network = np.ones(class_count), FakeNetwork(class_count)
    catalog = FakeCatalog(classes, np.arange(class_count), cache)
    trainer = SimpleNamespace(train_dataloader=FakeLoader(catalog), network=network)
    messages = describe_confused_classes(trainer, FakeLoader())
    assert [message.split(" of their")[0] for message in messages] == [
        f"c1 and {classes[-1]} cannot be told apart well: 50%",
        "c3 and c7 cannot be told apart well: 50%",
    ]
    assert network.scan_count <= 6400
