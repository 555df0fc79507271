"""Tests of the manual's examples, option lists, links and result tables."""

import re
import runpy

import pytest
import torch
from helpers import (
    ROOT,
    assert_same_weights,
    build_random_batch,
    build_tiny_model,
    build_train_arguments,
    interrupt_in_epoch,
    read_weights,
    run_python,
    run_training,
)

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.config.validation import OPTIONAL_KEYS
from pcda.datasets import Scenario
from pcda.objectives import Objective
from pcda.registry import OBJECTIVES, TRANSFORMS

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def read_page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    for name, code in re.findall(
        r"(?s)```python\n# (\w+\.py)\n(.*?)```", read_page("extending.md")
    ):
        (directory / name).write_text(code)
    return directory


def test_custom_encoder_example_trains_and_evaluates(
    example_directory, class_directories, tmp_path
):
    path_flags = [
        "--source",
        class_directories[0],
        "--target",
        class_directories[1],
        "--work-dir",
        tmp_path,
        "--epochs",
        2,
    ]
    options = ["--cfg-options", "train_dataloader.steps_per_epoch=2", "report=False"]
    process = run_python(
        ROOT / "tools/train.py", "my_config.py", *path_flags, *options, cwd=example_directory
    )
    assert process.returncode == 0, process.stderr
    assert "encoder.layers.0.weight" in read_weights(tmp_path / "best.pth")
    assert main(["test", str(example_directory / "my_config.py"), str(tmp_path / "best.pth")]) == 0


def test_downsampling_encoder_example_passes_the_contract_test(example_directory):
    assert "StridedNet" in runpy.run_path(str(example_directory / "my_sampled_encoder.py"))


def test_teacher_weights_are_ema_of_student_weights(example_directory):
    model = build_tiny_model(
        str(example_directory / "my_method.py"), {"model.objectives.teacher.decay": 0.6}
    )
    objective, teacher_biases = model.objectives["teacher"], []
    for value in 1.0, 2.0, 4.0:
        torch.nn.init.constant_(model.heads[0].out.bias, value)
        objective(model, build_random_batch())
        teacher_biases.append(objective.teacher.heads[0].out.bias[0].item())
    assert teacher_biases == pytest.approx([1, 1.5, 0.6 * 1.5 + 0.4 * 4])


def test_teacher_example_resumes_exactly_and_is_not_required_for_inference(
    example_directory, class_directories, tmp_path, monkeypatch
):
    method = example_directory / "my_method.py"
    run_training(method, class_directories, tmp_path / "uninterrupted")
    assert torch.load(tmp_path / "uninterrupted/last.pth")["history"][-1]["loss/teacher"] > 0
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert main(build_train_arguments(method, class_directories, tmp_path / "resumed")) == 130
    run_training(method, class_directories, tmp_path / "resumed", "--resume")
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed")
    monkeypatch.delitem(OBJECTIVES.module_dict, "MeanTeacher")
    assert len(Inferencer(tmp_path / "uninterrupted/best.pth").classes) == 3


class ObjectiveWithoutInit(Objective):
    pass


class ObjectiveWithoutWeight(Objective):
    def __init__(self, network):
        super().__init__()


@pytest.mark.parametrize("objective_type", [ObjectiveWithoutInit, ObjectiveWithoutWeight])
def test_objective_accepts_weight_without_declaring_parameter(objective_type):
    for options, weight in ({}, 1), ({"weight": 3}, 3):
        assert (
            OBJECTIVES.build(
                dict(type=objective_type, **options), default_args={"network": 0}
            ).weight
            == weight
        )


def test_python_api_example_classifies_all_scans(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = re.findall(r"(?s)```python\n(.*?)```", read_page("python.md"))[0]
    (tmp_path / "example.py").write_text(code)
    names = runpy.run_path("example.py")
    assert names["scored"]["target_test"]["accuracy"] == 100
    assert capsys.readouterr().out.endswith("plate\n")


def test_objectives_transforms_and_options_are_documented():
    def list_builtin_names(registry):
        return [
            name
            for name, objective_type in registry.module_dict.items()
            if objective_type.__module__.startswith("pcda")
        ]

    assert [
        name
        for name in list_builtin_names(OBJECTIVES)
        if f"`{name}`" not in read_page("architecture.md")
    ] == []
    names = [*list_builtin_names(TRANSFORMS), *Scenario.__dataclass_fields__, *OPTIONAL_KEYS]
    assert [name for name in names if f"`{name}`" not in read_page("configs.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ], anchor


def test_result_tables_match_committed_metrics():
    script = runpy.run_path(ROOT / "benchmarks/tables.py")
    for path in script["PAGES"]:
        page = path.read_text(encoding="utf-8")
        assert script["render_tables"](page) == page, "Run `python benchmarks/tables.py write`."
