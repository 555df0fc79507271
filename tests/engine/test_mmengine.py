"""MMEngine features either work or raise an error that states the cause."""

import json

import mmengine
import pytest
import torch
from helpers import (
    LENIENT_VOTE,
    TINY_OPTIONS,
    assert_same_weights,
    build_train_arguments,
    get_error_output,
    interrupt_in_epoch,
    read_weights,
    run_training,
)
from mmengine.model import BaseModule
from torch import nn

from pcda.apis import load_config
from pcda.cli import main
from pcda.engine import Runner
from pcda.errors import PcdaError
from pcda.models import Features
from pcda.registry import MODELS

SOURCE_ONLY, GLRV = "source_only/small_folder", "glrv/small_folder"
LOCAL_VISUALIZER = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])


@MODELS.register_module()
class InitializedEncoder(BaseModule):
    global_width = point_width = 4

    def __init__(self, init_cfg=None):
        super().__init__(init_cfg)
        self.layer = nn.Linear(3, 4)

    def forward(self, points):
        return Features(self.layer(points).amax(1), self.layer(points))


def read_logged_scalars(work_dir):
    files = sorted(work_dir.glob("*/vis_data/scalars.json"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def test_logger_hook_logs_losses_without_changing_results(
    glrv_run, class_directories, tmp_path, capfd
):
    options = LENIENT_VOTE | {
        "default_hooks.logger": dict(type="LoggerHook", interval=3),
        "log_processor": dict(window_size=3, num_digits=6),
        "visualizer": LOCAL_VISUALIZER,
    }
    run_training(GLRV, class_directories, tmp_path, options=options)
    assert_same_weights(glrv_run, tmp_path)
    assert (tmp_path / "metrics.json").read_text() == (glrv_run / "metrics.json").read_text()
    first = next(row for row in read_logged_scalars(tmp_path) if "loss_source" in row)
    expected = torch.load(tmp_path / "last.pth")["history"][0]["loss/source"]
    assert first["loss_source"] == pytest.approx(expected) and first["lr"] == 0.002
    assert f"loss_source: {first['loss_source']:.6f}" in capfd.readouterr().out


def test_visualizer_backends_receive_final_metrics(class_directories, tmp_path):
    run_training(SOURCE_ONLY, class_directories, tmp_path, options={"visualizer": LOCAL_VISUALIZER})
    expected = json.loads((tmp_path / "metrics.json").read_text())["target_test"]["accuracy"]
    assert read_logged_scalars(tmp_path)[-1]["final/target_test/accuracy"] == pytest.approx(
        expected, abs=1e-3
    )


def test_ema_resume_is_bit_exact_and_evaluates_saved_weights(
    class_directories, tmp_path, monkeypatch
):
    options = {"custom_hooks": [dict(type="EMAHook", momentum=0.2)]}
    run_training(
        SOURCE_ONLY, class_directories, uninterrupted := tmp_path / "uninterrupted", options=options
    )
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert (
            main(
                build_train_arguments(
                    SOURCE_ONLY, class_directories, tmp_path / "resumed", options=options
                )
            )
            == 130
        )
    run_training(SOURCE_ONLY, class_directories, tmp_path / "resumed", "--resume", options=options)
    assert_same_weights(uninterrupted, tmp_path / "resumed")
    run_training(SOURCE_ONLY, class_directories, tmp_path / "without_ema")
    raw_weight = torch.load(uninterrupted / "last.pth")["ema_state_dict"][
        "module.heads.0.out.weight"
    ]
    assert raw_weight.equal(read_weights(tmp_path / "without_ema/last.pth")["heads.0.out.weight"])
    assert main(["test", str(uninterrupted / "config.py"), str(uninterrupted / "best.pth")]) == 0
    assert (uninterrupted / "test/metrics.json").read_text() == (
        uninterrupted / "metrics.json"
    ).read_text()


def test_init_cfg_is_applied(class_directories, tmp_path):
    encoder = dict(
        type="InitializedEncoder", init_cfg=dict(type="Constant", layer="Linear", val=0.5)
    )
    options = {"model.encoder": encoder, "optim_wrapper.optimizer.lr": 0}
    run_training(SOURCE_ONLY, class_directories, tmp_path, options=options)
    assert read_weights(tmp_path / "last.pth")["encoder.layer.weight"].eq(0.5).all()


def test_scoped_types_give_identical_weights(glrv_run, class_directories, tmp_path):
    options = LENIENT_VOTE | {
        "model.encoder.type": "pcda.DGCNN",
        "model.objectives.scale.type": "pcda.ScalePrediction",
        "model.head._scope_": "pcda",
        "default_hooks.schedule.type": "mmengine.ParamSchedulerHook",
    }
    run_training(GLRV, class_directories, tmp_path, options=options)
    assert_same_weights(glrv_run, tmp_path)


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("model.encoder.init_cfg.type=Pretrained", "use --from"),
        ("model.encoder.type=mmdet3d.PointNet2", "scope 'mmdet3d' is not loaded"),
        ("default_scope=mmdet3d", "must be 'pcda'"),
        ("val_evaluator.type=Accuracy", "Set `metric`"),
        ("log_processor.window=3", "'window'"),
    ],
)
def test_unsupported_mmengine_option_raises_with_cause(
    option, reason, class_directories, tmp_path, capsys
):
    assert reason in get_error_output(
        capsys, build_train_arguments(SOURCE_ONLY, class_directories, tmp_path, option)
    )


@pytest.mark.parametrize("runner", [Runner, mmengine.runner.Runner])
def test_from_cfg_error_names_the_train_api(runner, tmp_path):
    with pytest.raises(PcdaError, match=r"Call pcda\.apis\.train"):
        runner.from_cfg(load_config(SOURCE_ONLY, {**TINY_OPTIONS, "work_dir": str(tmp_path)}))
