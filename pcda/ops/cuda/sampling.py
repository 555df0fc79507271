"""The Triton kernel for farthest point sampling. Each program holds one cloud in registers."""

import triton
import triton.language as tl
from torch import Tensor

from pcda.ops import portable
from pcda.ops.cuda.launch import launch_kernel, round_up_to_power_of_two

MAX_POINT_COUNT = 8192


@triton.jit
def _sample_points_kernel(
    points: tl.tensor,
    indices: tl.tensor,
    point_count: tl.tensor,
    count: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    cloud, i = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    points += cloud * point_count * 3
    indices += cloud * count
    x = tl.load(points + 3 * i, i < point_count, 0.0)
    y = tl.load(points + 3 * i + 1, i < point_count, 0.0)
    z = tl.load(points + 3 * i + 2, i < point_count, 0.0)
    min_distances = tl.where(i < point_count, float("inf"), -1.0)
    last = tl.load(indices).to(tl.int32)
    step = 1
    while step < count:
        last_point = points + 3 * last
        dx, dy, dz = (
            x - tl.load(last_point),
            y - tl.load(last_point + 1),
            z - tl.load(last_point + 2),
        )
        min_distances = tl.where(
            i == last, -1.0, tl.minimum(min_distances, dx * dx + dy * dy + dz * dz)
        )
        last = tl.argmax(min_distances, 0)
        tl.store(indices + step, last)
        step += 1


def farthest_point_sample(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Implement `pcda.ops.farthest_point_sample`. Clouds above `MAX_POINT_COUNT` use torch."""
    batch_size, point_count, _ = points.shape
    if point_count > MAX_POINT_COUNT:
        return portable.farthest_point_sample(points, count, start)
    indices, lane_count = start[:, None].repeat(1, count), round_up_to_power_of_two(point_count)
    warp_count = max(1, lane_count // 512)
    launch_kernel(
        _sample_points_kernel,
        (batch_size,),
        points,
        indices,
        point_count,
        count,
        LANES=lane_count,
        num_warps=warp_count,
    )
    return indices
