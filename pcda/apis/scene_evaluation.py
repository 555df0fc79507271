"""Evaluation of a checkpoint on labeled scenes."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pcda.apis.scenes import SceneReader
from pcda.errors import PcdaError, require
from pcda.evaluation.scene_iou import SceneIoU
from pcda.inference.scenes import SceneInferencer
from pcda.io.discovery import decode_path
from pcda.io.scene_labels import SceneLabelReader
from pcda.utils.logging import print_log
from pcda.utils.outputs import write_output

METRICS_SIGNATURE = b'"scenes/miou"'


def evaluate_scenes(
    classifier: SceneInferencer,
    input_paths: Sequence[str | Path],
    reader: SceneReader,
    label_reader: SceneLabelReader,
    work_directory: Path,
) -> dict[str, float]:
    """Compute the per-point IoU of each class over scenes, and write `scene_metrics.json`.

    Args:
        classifier: Finds and classifies the objects.
        input_paths: Labeled scenes, or directories of them.
        reader: The input options.
        label_reader: The source of the labels.
        work_directory: The output directory.

    Returns:
        `scenes/miou`, and `scenes/iou(CLASS)` for each class in the labels, in percent.
    """
    metric = SceneIoU(label_reader.classes)
    for path in tqdm(reader.find_files(input_paths).values(), unit="scene", disable=None):
        try:
            scene = reader.read_file(path)
            labels, scored_classes = label_reader.read_labels(path, scene)
            metric.add_scene(classifier(scene), labels, scored_classes)
        except PcdaError as error:
            raise PcdaError(f"{decode_path(path)}: {error}") from error
    ious = metric.compute_ious()
    require(ious, "No point is labeled with a class of the checkpoint. Check --label-map.")
    metrics = {"scenes/miou": float(np.mean(list(ious.values())))}
    metrics.update({f"scenes/iou({name})": iou for name, iou in ious.items()})
    output_path = work_directory / "scene_metrics.json"
    write_output(output_path, json.dumps(metrics, indent=2).encode(), METRICS_SIGNATURE)
    lines = [f"{name} {value:.1f}" for name, value in metrics.items()]
    if unscored := [name for name in label_reader.classes if name not in ious]:
        lines.append(f"These classes do not occur in the labels: {', '.join(unscored)}")
    print_log("\n".join([*lines, f"Wrote {output_path}"]))
    return metrics
