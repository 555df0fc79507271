import csv
import json
import shutil

import pytest
from helpers import TINY_OPTIONS, get_error_output

from pcda.apis import load_config
from pcda.cli import main
from pcda.config.builtin_configs import SWEEP_DIRECTORY
from pcda.sweeps.execution import RunResult
from pcda.sweeps.plan import Sweep, load_sweep
from pcda.sweeps.tables import write_tables


@pytest.mark.parametrize("name", sorted(path.stem for path in SWEEP_DIRECTORY.glob("[!_]*.py")))
def test_every_row_of_builtin_sweep_loads(name):
    sweep = load_sweep(name)
    is_benchmark = bool(sweep.scenarios)
    sweep.scenarios = sweep.scenarios or {"custom": ["a", "b"]}
    for run in {run.row_name: run for run in sweep.list_runs()}.values():
        cfg = load_config(run.config, run.options)
        assert not is_benchmark or {cfg.data.source, cfg.data.target} <= set(cfg.data.domains)
        assert set(run.published) <= {*sweep.scenarios, "mean"}


def test_tables_contain_means_standard_deviations_and_published_scores(tmp_path):
    methods = {
        "=A|_b": dict(config="a", published=dict(x=50, y=71)),
        "B": dict(config="b", grid={"m.k": [5]}),
    }
    runs = Sweep(methods, dict(x=["s", "t"], y=["t", "s"]), [0, 1]).list_runs()
    scores = [60, 70, None, 40, 64, 78, None, None]
    markdown = write_tables(runs, [s and RunResult("target_test", s, 90) for s in scores], tmp_path)
    first, second = (" ".join(line.split()) for line in markdown.splitlines()[2:4])
    assert first == r"| =A\|\_b | 62.0 ± 2.8 [50.0] | 74.0 ± 5.7 [71.0] | 68.0 ± 4.2 [60.5] | 1.5 |"
    assert second == "| B, k=5 | failed | 40.0 (n=1) | failed | |"
    assert r"=A|\_b & 62.0 $\pm$ 2.8" in " ".join((tmp_path / "results.tex").read_text().split())
    assert "'=A|_b,x,2,62,2.83,50,1.5" in (tmp_path / "results.csv").read_text()


def test_tables_name_the_metric_and_show_balanced_accuracy(tmp_path):
    runs = Sweep({"A": "a"}, dict(x=["s", "t"]), [0, 1]).list_runs()
    results = [RunResult("target_test", 80 + gain, 60, "accuracy", 50 + gain) for gain in (0, 2)]
    (tmp_path / "results.csv").write_text(
        "method,scenario,seeds,mean,deviation,published,minutes\n"
    )
    markdown = write_tables(runs, results, tmp_path)
    for text in markdown, (tmp_path / "results.tex").read_text():
        assert text.index("81.0") < text.index("51.0")
        assert "(accuracy)" in text and "(balanced_accuracy)" in text
    assert "A,x,2,81,1.41,,1.0,accuracy,51,1.41" in (tmp_path / "results.csv").read_text()
    markdown = write_tables(runs, [RunResult("target_test", 40, 60, "miou")] * 2, tmp_path)
    assert "(miou)" in markdown and "balanced" not in markdown


@pytest.mark.slow
def test_sweep_continues_after_failure_resumes_and_skips_finished_runs(
    class_directories, tmp_path, capsys
):
    class_directories = [
        shutil.copytree(directory, tmp_path / directory.name) for directory in class_directories
    ]
    methods = {
        "invalid": dict(config="source_only/small_folder", options={"model.encoder.kk": 1}),
        "valid": "source_only/small_folder",
    }
    (tmp_path / "custom.py").write_text(f"{methods = }\noptions = {TINY_OPTIONS}\nseeds = [3]")
    command = [
        "sweep",
        tmp_path / "custom.py",
        "--pair",
        *class_directories,
        "--work-dir",
        tmp_path,
        "--jobs",
        2,
    ]
    command, run = list(map(str, command)), tmp_path / "valid/cad_to_scans/seed3"
    assert main(command) == 1
    assert "no option 'kk'" in capsys.readouterr().out
    scores = json.loads((run / "metrics.json").read_text())["target_test"]
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    for column, metric in ("mean", "accuracy"), ("balanced_mean", "balanced_accuracy"):
        assert [row[column] for row in rows] == ["", str(round(scores[metric], 2))]
    assert rows[1]["metric"] == "accuracy"

    command, log = [*command, "--methods", "valid"], (run / "train.log").read_text()
    assert main(command) == 0 and (run / "train.log").read_text() == log
    (run / "metrics.json").unlink()
    assert main(command) == 0 and "Resuming after epoch 4" in (run / "train.log").read_text()
    capsys.readouterr()
    assert main([*command, "--epochs", "5"]) == 1
    assert "belongs to a different run" in capsys.readouterr().out

    shutil.copy(
        class_directories[1] / "table/test/table0.npy",
        class_directories[1] / "table/train/table0.npy",
    )
    assert main(command) == 1 and "clouds are not the same" in capsys.readouterr().out
    shutil.rmtree(class_directories[1])
    assert main(command) == 1 and "is not a directory" in capsys.readouterr().out
    assert "failed" in (tmp_path / "results.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["glrv_tabel4"], "Did you mean 'glrv_table4'?"),
        (["small_folder"], "Pass --pair"),
        (["small_folder", "--methods", "glvr"], "Did you mean 'glrv'?"),
    ],
)
def test_invalid_sweep_arguments_are_rejected(arguments, message, capsys):
    assert message in get_error_output(capsys, ["sweep", *arguments])
