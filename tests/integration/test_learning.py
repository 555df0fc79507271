"""Accuracy of source-only training and of adaptation on generated furniture."""

import pytest
from helpers import TINY_OPTIONS

from pcda.apis import load_config, train

SETTINGS = TINY_OPTIONS | {
    "data.source": "complete",
    "data.target": "scanned",
    "data.domains": load_config("glrv/demo").data.domains,
    "data.num_points": 64,
    "data.stored_points": 512,
    "model.encoder.widths": [16, 32],
    "model.encoder.global_width": 64,
    "model.encoder.k": 8,
    "model.head.widths": [32],
    "train_dataloader.batch_size": 32,
    "train_dataloader.steps_per_epoch": 50,
    "optim_wrapper.optimizer.lr": 0.01,
}


@pytest.mark.slow
def test_source_is_learned_and_adaptation_improves_target_accuracy(tmp_path):
    """Random guessing has an accuracy of 20%."""
    source_only = train(
        load_config("source_only/small_folder", SETTINGS | {"work_dir": tmp_path / "a"})
    )
    options = SETTINGS | {"work_dir": tmp_path / "b", "train_dataloader.degrade.simulations": 256}
    adapted = train(load_config("recommended/small_folder", options))
    assert source_only["source_val"]["accuracy"] > 90
    assert adapted["target_test"]["accuracy"] > max(75, source_only["target_test"]["accuracy"] + 5)
