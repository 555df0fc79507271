"""Runs a pcda command, and prints the time spent in each stage.

    python benchmarks/stages.py train --source cad/ --target scans/

Times are exclusive: a nested stage is subtracted from the stage that calls it.
"""

import sys
import time
from collections import Counter
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from tabulate import tabulate

STAGES = {
    "Reading and preprocessing": [
        "datasets.scenario:load_or_build_cache",
        "inference.inferencer:Inferencer._load_input",
    ],
    "Channels": ["preprocessing.pipeline:PreprocessingPipeline._compute_channels"],
    "Fitting the simulator": ["simulation:FittedSimulator.fit"],
    "Simulating and loading": [
        "datasets.batch_builder:BatchBuilder.__call__",
        "datasets.device_builder:DeviceBatchBuilder._build_labeled_clouds",
    ],
    "Training steps": [
        "models:AdaptationModel.train_step",
        "engine.graphed_step:GraphedTrainStep.__call__",
    ],
    "Pseudo labels": ["engine.hooks:RenewPseudoLabels.before_train_epoch"],
    "Calibration": [
        "engine.hooks:FitOODDetector.before_val_epoch",
        "engine.hooks:FitTemperature.before_val_epoch",
    ],
    "Evaluation": ["engine:Runner.evaluate_splits"],
    "The report": ["visualization.report:write_report"],
    "Predicting": ["inference.inferencer:Inferencer._predict_batch"],
    "Selecting scans": ["annotation.workflow:select_scans"],
    "The labelling page": ["annotation.page_content:LabelPageBuilder.build_page"],
}
stage_seconds: Counter[str] = Counter()


def wrap_with_timer(stage: str, function: Any) -> Any:
    @wraps(function)
    def run_timed(*args: Any, **options: Any) -> Any:
        start, initial_total = time.perf_counter(), stage_seconds.total()
        try:
            return function(*args, **options)
        finally:
            nested_seconds = stage_seconds.total() - initial_total
            stage_seconds[stage] += time.perf_counter() - start - nested_seconds

    return run_timed


def run_command() -> None:
    for stage, targets in STAGES.items():
        for target in targets:
            module, _, path = f"pcda.{target}".partition(":")
            class_name, _, name = path.rpartition(".")
            owner = resolve_name(f"{module}:{class_name}")
            setattr(owner, name, wrap_with_timer(stage, getattr(owner, name)))
    resolve_name("pcda.cli:main")(sys.argv[1:])


if __name__ == "__main__":
    wrap_with_timer("Other", run_command)()
    rows = [
        [stage, seconds, 100 * seconds / stage_seconds.total()]
        for stage, seconds in stage_seconds.most_common()
    ]
    rows.append(["Total", stage_seconds.total(), 100.0])
    print(tabulate(rows, ["Stage", "Seconds", "Percent"], "github", floatfmt=".1f"))
