"""The ONNX graph that preprocesses one cloud, and its composition with a network's graph."""

import copy
from math import inf, nan

import numpy as np
import onnx
import onnx.compose
import onnx.inliner
from onnx.helper import make_node, make_tensor_value_info
from onnxscript import onnx_types as types
from onnxscript import script

from pcda.deploy.onnx_preprocessing.background import compute_background_mask
from pcda.deploy.onnx_preprocessing.operators import (
    DOUBLE,
    FLOAT,
    INT64,
    count_true,
    find_true_indices,
    get_length,
    op,
)
from pcda.deploy.onnx_preprocessing.outliers import compute_inlier_mask
from pcda.deploy.onnx_preprocessing.subsampling import generate_random_words, select_candidates
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.preprocessing.normalization import (
    CENTER_SAMPLE_SIZE,
    MAX_FPS_CANDIDATES,
    PreprocessingMode,
)

NETWORK_PREFIX = "network/"
# The values that the outputs take for an invalid cloud, by element type.
INVALID_OUTPUTS = {FLOAT: np.float32(nan), INT64: np.int64(-1)}
MIN_SQUARED_WIDTH_RATIO = 1e-11  # squared distance from a line, relative to the squared radius


@script(default_opset=op)
def _find_measured_rows(points):
    l1_norms = op.ReduceSum(op.Abs(points), [1], keepdims=0)
    is_at_origin = l1_norms == 0.0
    return find_true_indices(
        op.And(l1_norms < inf, op.Not(op.And(is_at_origin, count_true(is_at_origin) > 1)))
    )


@script(default_opset=op)
def _spans_plane(centered):
    """Return false if the centered points are all identical or collinear."""
    squared_norms = op.ReduceSumSquare(centered, [1], keepdims=0)
    squared_radius = op.ReduceMax(squared_norms, keepdims=0)
    outermost = op.Gather(centered, op.ArgMax(squared_norms, keepdims=0))
    dot_products = op.ReduceSum(centered * outermost, [1], keepdims=0)
    # Both sides are multiplied by the squared radius, which avoids a division by zero.
    line_distances = squared_norms * squared_radius - dot_products * dot_products
    min_distance = squared_radius * squared_radius * MIN_SQUARED_WIDTH_RATIO
    return op.ReduceMax(line_distances, keepdims=0) > min_distance


@script(default_opset=op)
def _compute_fps_indices(points, count):
    coordinates = op.Transpose(points)
    squared_norms = op.ReduceSumSquare(coordinates, [0], keepdims=0)
    last = op.ArgMax(squared_norms)
    order, min_distances = op.Identity(last), squared_norms + inf
    sampled_marker = op.Constant(value_floats=[-1.0])
    for _step in range(op.Min(count, get_length(points)) - 1):
        distances = op.ReduceSumSquare(
            coordinates - op.Gather(coordinates, last, axis=1), [0], keepdims=0
        )
        min_distances = op.ScatterElements(op.Min(min_distances, distances), last, sampled_marker)
        last = op.ArgMax(min_distances)
        order = op.Concat(order, last, axis=0)
    return order


@script(default_opset=op)
def _preprocess_cloud(
    points: types.FLOAT["count", 3],
    rotation: types.DOUBLE[3, 3],
    count: types.INT64,
    max_count: types.INT64,
    words: types.UINT32["words"],
    is_robust: types.BOOL,
    is_crop: types.BOOL,
    meters_per_unit: types.DOUBLE,
) -> tuple[types.FLOAT[1, None, 3], types.FLOAT[1], types.INT64[1, None], types.BOOL]:
    points_fp64 = op.Cast(points, to=DOUBLE)
    rows = _find_measured_rows(points_fp64)
    if get_length(rows) == 0:  # substitute a single point, because reductions fail on empty input
        points_fp64 = op.Cast(op.ConstantOfShape([1, 3]), to=DOUBLE)
        rows = op.Constant(value_ints=[0])
    if is_robust:
        candidate_rows = op.Gather(rows, select_candidates(get_length(rows), max_count, words))
        if is_crop:
            sorted_rows, _first, _inverse, _counts = op.Unique(candidate_rows)
            is_background = compute_background_mask(op.Gather(points_fp64, sorted_rows), words)
            candidate_rows = op.Compress(sorted_rows, op.Not(is_background))
        rows = op.Compress(
            candidate_rows, compute_inlier_mask(op.Gather(points_fp64, candidate_rows))
        )
    inliers = op.Gather(points_fp64, rows)
    centered = inliers - op.ReduceSum(inliers, [0]) / op.Cast(get_length(inliers), to=DOUBLE)
    radius = op.Sqrt(op.ReduceMax(op.ReduceSumSquare(centered, [1]), keepdims=0))
    fps_candidates = select_candidates(get_length(rows), max_count, words)
    normalized = op.Cast(
        op.MatMul(op.Gather(centered, fps_candidates), rotation / radius), to=FLOAT
    )

    order = _compute_fps_indices(normalized, op.Max(count, CENTER_SAMPLE_SIZE))
    if is_robust:
        center_sample = op.Gather(
            order, op.Range(0, op.Min(get_length(order), CENTER_SAMPLE_SIZE), 1)
        )
        shifted = normalized - op.ReduceMean(op.Gather(normalized, center_sample), [0])
        scale = op.Sqrt(op.ReduceMax(op.ReduceSumSquare(shifted, [1]), keepdims=0))
        normalized, radius = shifted / scale, radius * op.Cast(scale, to=DOUBLE)
    sample_indices = op.Unsqueeze(
        op.Gather(order, op.Mod(op.Range(0, count, 1), get_length(order))), [0]
    )
    sample = op.Gather(normalized, sample_indices)
    size = op.Cast(op.Reshape(radius * meters_per_unit, [1]), to=FLOAT)
    sample_rows = op.Gather(op.Gather(rows, fps_candidates), sample_indices)
    has_valid_points = _spans_plane(centered)
    return sample, size, sample_rows, has_valid_points


def _append_channel_sampling(graph: onnx.GraphProto, count: int, channel_count: int) -> None:
    """Add the input `channels` and the output `sample_channels`, and compute `is_valid`."""
    graph.input.append(make_tensor_value_info("channels", FLOAT, ["count", channel_count]))
    graph.output.append(make_tensor_value_info("sample_channels", FLOAT, [1, count, channel_count]))
    graph.node.extend(
        [
            make_node("Gather", ["channels", "sample_rows"], ["sample_channels"]),
            make_node("ReduceL1", ["sample_channels"], ["channel_norm"], keepdims=0),
            make_node("Constant", [], ["infinity"], value_float=inf),
            make_node("Less", ["channel_norm", "infinity"], ["has_finite_channels"]),
            make_node("And", ["has_valid_points", "has_finite_channels"], ["is_valid"]),
        ]
    )


def build_preprocessing_graph(
    up: Axis,
    mode: PreprocessingMode,
    count: int,
    meters_per_unit: float = 1.0,
    channel_count: int = 0,
) -> onnx.ModelProto:
    """Build the graph that normalizes and samples one cloud.

    Args:
        up: The up axis of the input.
        mode: The preprocessing mode. "robust" removes outliers, and "crop" background too.
        count: The number of points to sample.
        meters_per_unit: The length of the input's unit in meters.
        channel_count: The number `C` of per-point channels.

    Returns:
        A model from `points` `[n, 3]` to `sample` `[1, count, 3]` and the radius in meters, `size`
        `[1]`. If `C > 0`, it also maps `channels` `[n, C]` to `sample_channels` `[1, count, C]`.
        The last output, `is_valid`, is false if the finite points do not span a plane, or if a
        sampled channel value is not finite. The other outputs are then undefined.
    """
    model, max_count = _preprocess_cloud.to_model_proto(), max(MAX_FPS_CANDIDATES, count)
    settings = {
        "rotation": TO_Z_UP[up],
        "count": np.int64(count),
        "max_count": np.int64(max_count),
        "words": generate_random_words(max_count),
        "is_robust": mode != "paper",
        "is_crop": mode == "crop",
        "meters_per_unit": np.float64(meters_per_unit),
    }
    graph = model.graph
    del graph.input[1:]
    for name, value in settings.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    del graph.output[2:]  # `sample_rows` and `has_valid_points` are intermediate values
    if channel_count:
        _append_channel_sampling(graph, count, channel_count)
    else:
        graph.node.append(make_node("Identity", ["has_valid_points"], ["is_valid"]))
    graph.output.append(make_tensor_value_info("is_valid", onnx.TensorProto.BOOL, []))
    model = onnx.inliner.inline_local_functions(model)
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", op.version))
    return model


def _append_masked_output(graph: onnx.GraphProto, output: onnx.ValueInfoProto) -> None:
    """Add an output that is the network's output if `is_valid`, and otherwise NaN or -1."""
    fill_value = np.asarray(INVALID_OUTPUTS[output.type.tensor_type.elem_type])
    fill_name = f"invalid_{output.name}"
    graph.initializer.append(onnx.numpy_helper.from_array(fill_value, fill_name))
    inputs = ["is_valid", NETWORK_PREFIX + output.name, fill_name]
    graph.node.append(make_node("Where", inputs, [output.name]))
    graph.output.append(output)


def _prefix_names(graph: onnx.GraphProto) -> None:
    """Prefix all names in place. `onnx.compose.add_prefix` omits the outer names in a loop body."""
    for item in [*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node]:
        item.name = NETWORK_PREFIX + item.name
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [NETWORK_PREFIX + name if name else "" for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prefix_names(attribute.g)


def prepend_preprocessing(
    network: onnx.ModelProto, preprocessing: onnx.ModelProto
) -> onnx.ModelProto:
    """Connect the outputs of a preprocessing graph to the inputs of a network.

    Args:
        network: The exported network.
        preprocessing: The result of `build_preprocessing_graph`.

    Returns:
        A model with the inputs of `preprocessing` and the outputs of `network`. For an invalid
        cloud, the label is -1 and all other outputs are NaN.
    """
    sources = {"points": "sample", "size": "size", "channels": "sample_channels"}
    connections = [
        (sources[value_info.name], NETWORK_PREFIX + value_info.name)
        for value_info in network.graph.input
    ]
    preprocessing.ir_version = network.ir_version
    prefixed_network = copy.deepcopy(network)
    _prefix_names(prefixed_network.graph)
    merged = onnx.compose.merge_models(preprocessing, prefixed_network, connections)
    del merged.graph.output[:]
    for output in network.graph.output:
        _append_masked_output(merged.graph, output)
    return merged
