"""The outlier removal of `pcda.preprocessing.outliers`, as ONNX operators."""

from math import inf

from onnxscript import script

from pcda.deploy.onnx_preprocessing.operators import (
    DOUBLE,
    INT64,
    count_true,
    find_kth_smallest,
    find_true_indices,
    get_length,
    op,
)
from pcda.preprocessing.outliers import (
    CHAIN_GAP_RATIO,
    GAP_PER_SQRT_FRACTION,
    ISOLATED_ORIGIN_RATIO,
    MAX_ADJACENT_DISTANCE,
    MAX_GAP_RATIO,
    MAX_OUTLIER_FRACTION,
    MAX_VOXEL_INDEX,
    MIN_CHAINED_FRACTION,
    MIN_GAP_RATIO,
    MIN_LARGE_FRACTION,
    ORIGIN_NEIGHBOR_COUNT,
    SPARSE_VOXEL_FACTOR,
    VOXELS_PER_RADIUS,
)

GRID_SIZE = 2 * MAX_VOXEL_INDEX + 1
MIN_VOXEL_INDEX = -MAX_VOXEL_INDEX
ROOT_GAP = 2 * MAX_ADJACENT_DISTANCE  # makes the start voxel the root of a new component


@script(default_opset=op)
def _find_isolated_origin(points):
    squared_norms = op.ReduceSumSquare(points, [1], keepdims=0)
    is_at_origin = squared_norms == 0.0
    if op.And(count_true(is_at_origin) > 0, get_length(points) > ORIGIN_NEIGHBOR_COUNT):
        nearest = find_kth_smallest(squared_norms, op.Constant(value_int=1))
        kth_nearest = find_kth_smallest(squared_norms, op.Constant(value_int=ORIGIN_NEIGHBOR_COUNT))
        is_isolated = op.And(is_at_origin, nearest > kth_nearest * ISOLATED_ORIGIN_RATIO)
    else:
        is_isolated = squared_norms < 0.0
    return is_isolated


@script(default_opset=op)
def _group_by_voxel(points):
    cells = op.Cast(op.Round(points), to=INT64) + MAX_VOXEL_INDEX
    x, y, z = op.Split(cells, axis=1, num_outputs=3)
    _keys, first_points, voxel_indices, counts = op.Unique(
        op.Reshape((x * GRID_SIZE + y) * GRID_SIZE + z, [-1])
    )
    scatter_indices = op.Expand(op.Unsqueeze(voxel_indices, [1]), [1, 3])
    sums = op.ScatterElements(
        op.Gather(points, first_points) * 0.0, scatter_indices, points, reduction="add"
    )
    weights = op.Cast(counts, to=DOUBLE)
    return sums / op.Unsqueeze(weights, [1]), weights, voxel_indices


@script(default_opset=op)
def _find_components(centroids, start):
    """Return each voxel's connected component, and each component's parent and gap to it.

    Each iteration adds all adjacent voxels, which gives the components of Prim's algorithm in far
    fewer iterations.
    """
    voxels, coordinates = op.Range(0, get_length(centroids), 1), op.Transpose(centroids)
    components, nearest = voxels * 0 - 1, voxels * 0  # `nearest`: the component at distance `gaps`
    gaps = op.Where(voxels == start, ROOT_GAP, op.Cast(voxels, to=DOUBLE) + inf)
    should_continue = start >= 0
    while should_continue:
        frontier_gaps = op.Where(components < 0, gaps, inf)
        closest = op.ArgMin(frontier_gaps)
        component = op.ReduceMax(components) + op.Cast(
            op.Gather(gaps, closest) > MAX_ADJACENT_DISTANCE, to=INT64
        )
        is_added = op.Or(frontier_gaps <= MAX_ADJACENT_DISTANCE, voxels == closest)
        components = op.Where(is_added, component, components)
        added = op.Unsqueeze(op.Gather(centroids, find_true_indices(is_added)), [2])
        squared_distances = op.ReduceSumSquare(added - coordinates, [1], keepdims=0)
        new_gaps = op.Sqrt(op.ReduceMin(squared_distances, [0], keepdims=0))
        is_nearer = op.And(components < 0, new_gaps < gaps)
        nearest = op.Where(is_nearer, component, nearest)
        gaps = op.Where(is_nearer, new_gaps, gaps)
        should_continue = count_true(components < 0) > 0
    roots = find_true_indices(gaps > MAX_ADJACENT_DISTANCE)
    sorted_roots = op.ScatterElements(roots, op.Gather(components, roots), roots)
    return components, op.Gather(nearest, sorted_roots), op.Gather(gaps, sorted_roots)


@script(default_opset=op)
def _sum_by_component(values, components, gaps):
    return op.ScatterElements(gaps * 0.0, components, values, reduction="add")


@script(default_opset=op)
def _grow_inlier_set(is_large, parents, gaps, fractions, distances):
    """Add components whose bottleneck gap to an inlier is small enough, until convergence."""
    indices = op.Range(0, get_length(gaps), 1)
    gap_ratios = op.Min(
        op.Max(op.Sqrt(fractions) * GAP_PER_SQRT_FRACTION, MIN_GAP_RATIO), MAX_GAP_RATIO
    )
    chain_limits = op.Where(fractions >= MIN_CHAINED_FRACTION, distances * CHAIN_GAP_RATIO, 0.0)
    is_inlier = op.Or(is_large, indices == 0)
    should_continue = get_length(gaps) > 1
    while should_continue:
        previous_count, bottlenecks = count_true(is_inlier), gaps * 0.0
        radius = op.ReduceMax(op.Where(is_inlier, distances, 0.0), keepdims=0)
        for index in range(get_length(gaps)):
            parent = op.Gather(parents, index)
            inherited = op.Where(op.Gather(is_inlier, parent), 0.0, op.Gather(bottlenecks, parent))
            gap = op.Max(op.Gather(gaps, index), inherited)
            bottlenecks = op.Where(indices == index, gap, bottlenecks)
            max_gap = op.Max(op.Gather(gap_ratios, index) * radius, op.Gather(chain_limits, index))
            should_add = op.And(gap <= max_gap, op.Not(op.Gather(is_inlier, index)))
            radius = op.Where(should_add, op.Max(radius, op.Gather(distances, index)), radius)
            ancestor = op.Identity(index)
            while should_add:
                is_inlier = op.Or(is_inlier, indices == ancestor)
                ancestor = op.Gather(parents, ancestor)
                should_add = op.Not(op.Gather(is_inlier, ancestor))
        should_continue = count_true(is_inlier) > previous_count
    return is_inlier


@script(default_opset=op)
def _compute_voxel_mask(centroids, fractions):
    ones = fractions * 0.0 + 1.0
    components, parents, gaps = _find_components(centroids, op.ArgMax(fractions, keepdims=0))
    largest = op.ArgMax(_sum_by_component(ones, components, gaps), keepdims=0)
    if largest > 0:
        components, parents, gaps = _find_components(
            centroids, op.Gather(find_true_indices(components == largest), 0)
        )
    component_fractions = _sum_by_component(fractions, components, gaps)
    has_many_voxels = (
        _sum_by_component(ones, components, gaps)
        > op.Cast(get_length(ones), to=DOUBLE) * MIN_LARGE_FRACTION
    )
    norms = op.Sqrt(op.ReduceSumSquare(centroids, [1], keepdims=0))
    distances = op.ScatterElements(gaps * 0.0, components, norms, reduction="max")
    is_inlier = _grow_inlier_set(
        op.And(has_many_voxels, component_fractions > MIN_LARGE_FRACTION),
        parents,
        gaps,
        component_fractions,
        distances,
    )
    return op.Gather(is_inlier, components)


@script(default_opset=op)
def compute_inlier_mask(points):
    """Separate an object from the outlier points around it.

    Args:
        points: Coordinates in float64, shape `[n, 3]`.

    Returns:
        A mask of the object's points, shape `[n]`.
    """
    point_count, float_count = get_length(points), op.Cast(get_length(points), to=DOUBLE)
    centered = points - op.Transpose(find_kth_smallest(op.Transpose(points), point_count / 2))
    squared_norms = op.ReduceSumSquare(centered, [1], keepdims=0)
    core_radius = op.Sqrt(find_kth_smallest(squared_norms, 3 * point_count / 4))
    voxel_size = op.Max(
        core_radius / VOXELS_PER_RADIUS, core_radius * (SPARSE_VOXEL_FACTOR / op.Sqrt(float_count))
    )
    if op.Squeeze(voxel_size > 0.0):
        scaled = op.Min(op.Max(centered / voxel_size, MIN_VOXEL_INDEX), MAX_VOXEL_INDEX)
        centroids, counts, voxel_indices = _group_by_voxel(scaled)
        is_inlier = op.Gather(_compute_voxel_mask(centroids, counts / float_count), voxel_indices)
        outlier_count = op.Cast(point_count - count_true(is_inlier), to=DOUBLE)
        is_connected = op.Or(is_inlier, outlier_count > float_count * MAX_OUTLIER_FRACTION)
    else:
        is_connected = squared_norms >= 0.0
    return op.And(is_connected, op.Not(_find_isolated_origin(points)))
