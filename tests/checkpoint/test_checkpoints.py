"""Loading a checkpoint executes no code from it, and an incompatible one is rejected."""

import os

import numpy as np
import pytest
import torch
from helpers import LENIENT_VOTE, ROOT, build_train_arguments, get_error_output

from pcda.apis import Inferencer


class CreatesDirectoryOnUnpickle:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def write_edited_checkpoint(run, path, edit, name="best.pth"):
    checkpoint = torch.load(run / name, weights_only=True)
    edit(checkpoint)
    torch.save(checkpoint, path)
    return path


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda saved: saved.update(format_version=99), "format version 99"),
        (lambda saved: saved.pop("format_version"), "not a pcda checkpoint"),
        (lambda saved: saved.update(state_dict={"other": torch.ones(1)}), "is missing"),
        (lambda saved: saved["meta"]["classes"].append("sofa"), "is [3, 16], but [4, 16]"),
        (lambda saved: saved["meta"]["config"]["model"]["encoder"].update(k=9), "k is 9"),
        (lambda saved: saved["meta"].update(config="import os"), "not a pcda checkpoint"),
    ],
)
def test_incompatible_checkpoint_is_rejected(edit, cause, glrv_run, tmp_path, capsys):
    path = write_edited_checkpoint(glrv_run, tmp_path / "edited.pth", edit)
    assert cause in get_error_output(capsys, ["test", glrv_run / "config.py", path])
    assert not (tmp_path / "test/metrics.json").exists()


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "empty"])
def test_corrupt_checkpoint_is_rejected(corruption, glrv_run, tmp_path, capsys):
    content = bytearray((glrv_run / "best.pth").read_bytes())
    content[500] ^= corruption == "flipped"
    (tmp_path / "best.pth").write_bytes(content[: {"truncated": 9000, "empty": 0}.get(corruption)])
    assert "is corrupt" in get_error_output(
        capsys, ["test", glrv_run / "config.py", tmp_path / "best.pth"]
    )


def test_pickled_code_is_not_executed(class_directories, glrv_run, tmp_path, capsys):
    payload = CreatesDirectoryOnUnpickle(tmp_path / "ran")
    path = write_edited_checkpoint(
        glrv_run, tmp_path / "last.pth", lambda saved: saved.update(x=payload), "last.pth"
    )
    resume = build_train_arguments(
        "glrv/small_folder", class_directories, tmp_path, "--resume", options=LENIENT_VOTE
    )
    for command in ["test", glrv_run / "config.py", path], resume:
        assert "could run code" in get_error_output(capsys, command)
    assert not (tmp_path / "ran").exists()


def test_format_1_checkpoint_reproduces_its_probabilities():
    """Do not regenerate the file: it represents the checkpoints that release 0.1.0 wrote."""
    angles = np.arange(100) / 7
    helix = np.column_stack([np.cos(angles), np.sin(angles), angles**1.5 / 20])
    (result,) = Inferencer(ROOT / "tests/data/format1.pth", device="cpu")(helix)
    np.testing.assert_allclose(result.probabilities, [0.22766, 0.65107, 0.12127], atol=1e-4)
