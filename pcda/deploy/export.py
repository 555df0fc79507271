"""Export of a checkpoint's network to ONNX."""

import json
import logging
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

import pcda
from pcda import ops
from pcda.clouds import Clouds
from pcda.deploy.onnx_preprocessing.center_sampling import sample_center_indices
from pcda.deploy.onnx_preprocessing.operators import op
from pcda.errors import require
from pcda.geometry.units import METERS_PER_UNIT
from pcda.inference.inferencer import Inferencer
from pcda.models import Network
from pcda.models.ood import DEFAULT_THRESHOLD, is_rejected
from pcda.utils.logging import print_log
from pcda.utils.outputs import check_output, write_output

PRODUCER = "pcda export"
OUTPUT_NAMES = ["probabilities", "features", "novelty", "label"]


class _ExportWrapper(nn.Module):
    """Returns the network's outputs in the order of `OUTPUT_NAMES`."""

    def __init__(self, network: Network, ood_threshold: float) -> None:
        super().__init__()
        self.network, self.ood_threshold = network, ood_threshold

    def forward(self, clouds: Clouds) -> tuple[Tensor, ...]:
        features, probabilities = prediction = self.network.predict(clouds)
        ood_scores = self.network.compute_ood_scores(clouds, prediction)
        if ood_scores is None:
            return probabilities, features
        rejected = is_rejected(ood_scores, self.ood_threshold)
        labels = torch.where(rejected, -1, probabilities.argmax(1))
        return probabilities, features, ood_scores, labels


def _build_network_graph(inferencer: Inferencer) -> onnx.ModelProto:
    network, batch_dimension = inferencer.network, torch.export.Dim("batch")
    shapes: dict[str, tuple[int, ...]] = {"size": (2,)}
    for name, width in [("points", 3), *inferencer.pipeline.channels.widths.items()]:
        shapes[name] = (2, network.num_points, width)
    example = {name: torch.rand(shapes[name]) for name in ("points", *network.stem.entries)}
    for logger_name in "torch.onnx", "onnxscript":
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with torch.no_grad(), ops.using("portable"), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _ExportWrapper(network, inferencer.ood_threshold).eval(),
            kwargs={"clouds": example},
            input_names=list(example),
            output_names=OUTPUT_NAMES if network.calibration.ood_detector else OUTPUT_NAMES[:2],
            opset_version=op.version,
            dynamic_shapes={"clouds": {name: {0: batch_dimension} for name in example}},
            custom_translation_table={
                torch.ops.pcda.sample_center_indices.default: sample_center_indices
            },
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they contain stack traces with local paths
    return program.model_proto


def _build_raw_input_graph(inferencer: Inferencer) -> onnx.ModelProto:
    from pcda.deploy.onnx_preprocessing.graph import (
        build_preprocessing_graph,
        prepend_preprocessing,
    )

    hint = "Omit --raw, and preprocess clouds with Inferencer.prepare."
    require(
        not inferencer.is_segmentation, f"--raw is for classifiers, not segmentation models. {hint}"
    )
    require(
        inferencer.pipeline.channels.are_fields,
        f"--raw is not supported, because ONNX cannot compute this model's data.channels. {hint}",
    )
    preprocessing = build_preprocessing_graph(
        inferencer.up,
        inferencer.preparation,
        inferencer.network.num_points,
        METERS_PER_UNIT[inferencer.unit or "m"],
        len(inferencer.channels),
    )
    return prepend_preprocessing(_build_network_graph(inferencer), preprocessing)


def export_onnx(
    checkpoint: str | Path,
    out: Path,
    overwrite: bool = False,
    reject: float | None = DEFAULT_THRESHOLD,
    raw: bool = False,
) -> None:
    """Write a checkpoint's network as an ONNX model. See docs/predicting.md for its interface.

    Args:
        checkpoint: Path of the checkpoint.
        out: Path of the `.onnx` file to write.
        overwrite: Whether to replace an existing file that pcda did not write.
        reject: The OOD score above which the `label` output is -1. None rejects nothing.
        raw: Whether the graph includes preprocessing and takes one raw cloud. Otherwise it takes
            the batch that `Inferencer.prepare` returns.
    """
    require(out.suffix.lower() == ".onnx", f"--out must end in .onnx, not {out}.")
    check_output(out, PRODUCER.encode(), overwrite)
    inferencer = Inferencer(checkpoint, device="cpu", reject=reject)
    model = _build_raw_input_graph(inferencer) if raw else _build_network_graph(inferencer)
    metadata = {
        "classes": json.dumps(inferencer.classes),
        "up": inferencer.up,
        "preparation": inferencer.preparation,
        "channels": json.dumps(inferencer.channels),
        "unit": inferencer.unit or "",
    }
    onnx.helper.set_model_props(model, metadata)
    model.producer_name, model.producer_version = PRODUCER, pcda.__version__
    write_output(out, model.SerializeToString(), PRODUCER.encode(), overwrite)
    print_log(f"Wrote {out}")
