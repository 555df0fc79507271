import json
import re

import torch
from helpers import LENIENT_VOTE, assert_same_weights, run_training

from pcda.checkpoint.serialization import read_checkpoint


def test_diagnostic_logs_every_epoch_without_changing_the_run(
    glrv_run, class_directories, tmp_path, capsys
):
    options = LENIENT_VOTE | {"custom_hooks": [dict(type="LogTargetAccuracy")]}
    run_training("glrv/small_folder", class_directories, tmp_path, options=options)
    assert_same_weights(glrv_run, tmp_path)
    metrics_text = (tmp_path / "metrics.json").read_text()
    assert metrics_text == (glrv_run / "metrics.json").read_text()

    output = capsys.readouterr().out
    rows = re.findall(r"epoch (\d), round (\d), target_test accuracy (\S+), balanced_acc", output)
    assert [row[:2] for row in rows] == [("1", "1"), ("2", "1"), ("3", "2"), ("4", "2")]
    best_epoch = read_checkpoint(tmp_path / "best.pth")["meta"]["epoch"]
    assert rows[best_epoch - 1][2] == f"{json.loads(metrics_text)['target_test']['accuracy']:.2f}"
    (pseudo_labels,) = torch.load(tmp_path / "last.pth")["pseudo_labels"]
    selected_count = int((pseudo_labels >= 0).sum())
    (accuracy,) = re.findall(r"epoch 3, round 2, pseudo_labels accuracy (\S+)", output)
    assert accuracy in [f"{100 * k / selected_count:.2f}" for k in range(selected_count + 1)]
