"""The background removal of `pcda.preprocessing.background`, as ONNX operators."""

from math import pi, sqrt

from onnxscript import script

from pcda.deploy.onnx_preprocessing.operators import (
    DOUBLE,
    INT64,
    count_true,
    find_kth_smallest,
    get_length,
    op,
)
from pcda.preprocessing.background import (
    CERTAIN_DEPTH,
    DEPTH_MARGIN,
    DEPTH_QUANTILE,
    DIRECTION_ITERATION_COUNT,
    DIRECTION_TOLERANCE,
    ESTIMATED_DEPTH_MARGIN,
    ESTIMATED_SENSOR_DISTANCE,
    MAX_BACKGROUND_FRACTION,
    MAX_EDGE_LENGTH,
    MAX_OVERLAP_FRACTION,
    MIN_COMPONENT_FRACTION,
    MIN_POINT_COUNT,
    MIN_SENSOR_DISTANCE,
    NEIGHBOR_COUNT,
    OVERLAP_GAP,
    SAFE_MARGIN,
    SAMPLE_CANDIDATE_COUNT,
    SAMPLE_SIZE,
    STRIP_WIDTH,
)

SPACING_PER_NEIGHBOR_DISTANCE = sqrt(pi / NEIGHBOR_COUNT)
QUERY_CHUNK_SIZE = 1024  # bounds the memory of a nearest neighbor search


@script(default_opset=op)
def _compute_norms(vectors):
    return op.Sqrt(op.ReduceSumSquare(vectors, [-1], keepdims=0))


@script(default_opset=op)
def _compute_mean(values):
    return op.ReduceMean(op.Cast(values, to=DOUBLE), [0], keepdims=0)


@script(default_opset=op)
def _compute_quantile(values, fraction):
    """Interpolate linearly between the two nearest ranks, as `np.quantile` does."""
    rank = op.Cast(get_length(values) - 1, to=DOUBLE) * fraction
    lower = find_kth_smallest(values, op.Cast(op.Floor(rank), to=INT64))
    upper = find_kth_smallest(values, op.Min(op.Cast(rank, to=INT64) + 1, get_length(values) - 1))
    return op.Squeeze(lower + (upper - lower) * (rank - op.Floor(rank)))


@script(default_opset=op)
def _compute_squared_distances(queries, points):
    """Return the squared distances from `[m, 3]` to `[n, 3]`, shape `[m, n]`."""
    return op.ReduceSumSquare(op.Unsqueeze(queries, [2]) - op.Transpose(points), [1], keepdims=0)


@script(default_opset=op)
def _compute_nearest_distances(queries, points):
    squared_distances = op.Cast(op.ConstantOfShape([0]), to=DOUBLE)
    for index in range((get_length(queries) + QUERY_CHUNK_SIZE - 1) / QUERY_CHUNK_SIZE):
        start = op.Reshape(index * QUERY_CHUNK_SIZE, [1])
        chunk = op.Slice(queries, start, start + QUERY_CHUNK_SIZE, [0])
        nearest = op.ReduceMin(_compute_squared_distances(chunk, points), [1], keepdims=0)
        squared_distances = op.Concat(squared_distances, nearest, axis=0)
    return op.Sqrt(squared_distances)


@script(default_opset=op)
def _sample_distinct_points(points, words):
    keys = op.Cast(op.Slice(words, [0], op.Shape(points, end=1)), to=INT64)
    _keys, rows = op.TopK(keys, op.Min(op.Shape(keys), SAMPLE_CANDIDATE_COUNT), largest=0)
    distinct, _first, _inverse, _counts = op.Unique(op.Gather(points, rows), axis=0, sorted=0)
    return op.Slice(distinct, [0], op.Constant(value_ints=[SAMPLE_SIZE]), [0])


@script(default_opset=op)
def _find_core(points):
    squared_distances, neighbors = op.TopK(
        _compute_squared_distances(points, points),
        op.Constant(value_ints=[NEIGHBOR_COUNT + 1]),
        largest=0,
    )
    distances = op.Sqrt(squared_distances)
    median = _compute_quantile(op.ReduceMax(distances, [1], keepdims=0), op.Cast(0.5, to=DOUBLE))
    spacing = median * SPACING_PER_NEIGHBOR_DISTANCE
    rows = op.Range(0, get_length(points), 1)
    is_edge = op.Reshape(distances < spacing * MAX_EDGE_LENGTH, [-1])
    heads = op.Compress(op.Reshape(neighbors * 0 + op.Unsqueeze(rows, [1]), [-1]), is_edge)
    tails = op.Compress(op.Reshape(neighbors, [-1]), is_edge)
    sources, targets = op.Concat(heads, tails, axis=0), op.Concat(tails, heads, axis=0)
    components = op.Identity(rows)
    should_continue = get_length(rows) > 0
    while should_continue:  # The lowest index of each component propagates along its edges.
        merged = op.ScatterElements(
            components, targets, op.Gather(components, sources), reduction="min"
        )
        should_continue = count_true(merged < components) > 0
        components = op.Gather(merged, merged)
    counts = op.ScatterElements(rows * 0, components, rows * 0 + 1, reduction="add")
    sizes = op.Cast(counts, to=DOUBLE)
    min_size = op.Min(
        op.Cast(get_length(points), to=DOUBLE) * MIN_COMPONENT_FRACTION, op.ReduceMax(sizes) / 2.0
    )
    return op.Gather(sizes, components) >= min_size, spacing


@script(default_opset=op)
def _project_to_sphere(offsets, radius):
    depths = _compute_norms(offsets)
    rays = offsets * op.Unsqueeze(radius / depths, [1])
    return op.Where(op.IsNaN(rays), 0.0, rays), depths


@script(default_opset=op)
def _is_single_view(core, viewpoint, spacing):
    rays, depths = _project_to_sphere(
        core - viewpoint, _compute_norms(_compute_mean(core) - viewpoint)
    )
    _distances, neighbors = op.TopK(_compute_squared_distances(rays, rays), [2], largest=0)
    gaps = op.Abs(depths - op.Gather(depths, op.Gather(neighbors, 1, axis=1)))
    return _compute_mean(gaps > spacing * OVERLAP_GAP) < MAX_OVERLAP_FRACTION


@script(default_opset=op)
def _estimate_viewpoint(core, disconnected, radius):
    """Return a sensor position opposite the `disconnected` points, or NaN if there is none."""
    centroid = _compute_mean(core)
    viewpoint, offsets = op.Identity(centroid), disconnected - centroid
    for _iteration in range(DIRECTION_ITERATION_COUNT):
        direction = op.MatMul(_compute_norms(offsets), offsets)
        distance = radius * ESTIMATED_SENSOR_DISTANCE
        viewpoint = centroid - direction / _compute_norms(direction) * distance
        core_rays, _core_depths = _project_to_sphere(core - viewpoint, distance)
        rays, _depths = _project_to_sphere(disconnected - viewpoint, distance)
        nearest = op.ArgMin(_compute_squared_distances(rays, core_rays), axis=1, keepdims=0)
        offsets = disconnected - op.Gather(core, nearest)
    return viewpoint


@script(default_opset=op)
def _find_points_behind(points, core, viewpoint, spacing, radius, is_estimate):
    distance = _compute_norms(_compute_mean(core) - viewpoint)
    core_rays, core_depths = _project_to_sphere(core - viewpoint, distance)
    rays, depths = _project_to_sphere(points - viewpoint, distance)
    margin = op.Where(is_estimate, radius * ESTIMATED_DEPTH_MARGIN, radius * DEPTH_MARGIN)
    rear_depth = _compute_quantile(core_depths, op.Cast(DEPTH_QUANTILE, to=DOUBLE))
    max_depth = rear_depth + margin
    is_behind = depths > max_depth
    offsets = _compute_nearest_distances(
        op.Compress(rays, is_behind, axis=0),
        op.Compress(core_rays, core_depths <= max_depth, axis=0),
    )
    if is_estimate:
        gaps = _compute_nearest_distances(op.Compress(points, is_behind, axis=0), core)
        tolerances = (op.Compress(depths, is_behind) - max_depth) * DIRECTION_TOLERANCE
        is_background = op.And(
            gaps > spacing * MAX_EDGE_LENGTH, offsets < spacing * STRIP_WIDTH + tolerances
        )
    else:
        is_background = offsets < spacing * STRIP_WIDTH
    mask = op.ScatterND(is_behind, op.Transpose(op.NonZero(is_behind)), is_background)
    is_certain = count_true(op.And(mask, depths > rear_depth + radius * CERTAIN_DEPTH)) > 0
    mask = op.And(mask, op.Or(is_certain, depths > rear_depth + radius * SAFE_MARGIN))
    return op.And(mask, _compute_mean(mask) <= MAX_BACKGROUND_FRACTION)


@script(default_opset=op)
def compute_background_mask(points, words):
    """Find the background behind the silhouette of a single-view crop.

    Args:
        points: Finite coordinates in float64, shape `[n, 3]`.
        words: The result of `generate_random_words`, with at least `n` words.

    Returns:
        A mask of shape `[n]`, which is True for background.
    """
    mask = _compute_norms(points) < 0.0
    sample = _sample_distinct_points(points, words)
    if get_length(sample) >= MIN_POINT_COUNT:
        is_core, spacing = _find_core(sample)
        core = op.Compress(sample, is_core, axis=0)
        centroid = _compute_mean(core)
        radius = _compute_mean(_compute_norms(core - centroid))
        viewpoint = centroid * 0.0
        is_found = op.And(
            _compute_norms(centroid) > radius * MIN_SENSOR_DISTANCE,
            _is_single_view(core, viewpoint, spacing),
        )
        is_estimate = op.And(op.Not(is_found), get_length(core) < get_length(sample))
        if is_estimate:
            disconnected = op.Compress(sample, op.Not(is_core), axis=0)
            viewpoint = _estimate_viewpoint(core, disconnected, radius)
            is_found = op.And(
                op.Not(op.IsNaN(_compute_norms(viewpoint))),
                _is_single_view(core, viewpoint, spacing),
            )
        if is_found:
            mask = _find_points_behind(points, core, viewpoint, spacing, radius, is_estimate)
    return mask
