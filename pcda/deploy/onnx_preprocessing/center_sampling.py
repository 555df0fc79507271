"""The ONNX translation of the farthest point sampling inside an encoder."""

from onnxscript import FLOAT, INT64, script

from pcda.deploy.onnx_preprocessing.operators import op


@script(default_opset=op)
def sample_center_indices(points: FLOAT, steps: INT64) -> INT64:
    """Implement `pcda.models.encoders.sampling.sample_center_indices` as one `Loop`.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        steps: The integers from 0 to `count - 1`.

    Returns:
        Indices into `points`, shape `[B, count]`.
    """
    min_distances = op.Expand(op.Constant(value_float=1e30), op.Shape(points, end=2))
    indices = op.ArgMax(min_distances, axis=1) * steps
    count = op.Size(steps)
    for step in range(count):
        farthest = op.ArgMax(min_distances, axis=1)  # Ties select the lowest index.
        indices = op.Where(steps == step, farthest, indices)
        center = op.GatherND(points, op.Unsqueeze(farthest, [1]), batch_dims=1)
        distances = op.ReduceSumSquare(points - center, [2], keepdims=0)
        sampled_marker = op.Expand(op.Constant(value_float=-1.0), op.Shape(farthest))
        min_distances = op.ScatterElements(
            op.Min(min_distances, distances), farthest, sampled_marker, axis=1
        )
    return indices
