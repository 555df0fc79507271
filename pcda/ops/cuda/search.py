"""Triton kernels for kNN search.

For a small cloud, a matrix product computes a tile of scores, and radix select finds the top k of
each row. For a large cloud or for k = 1, each query keeps a running top k over tiles of references.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcda.ops import portable
from pcda.ops.cuda.launch import (
    choose_block_size,
    count_tiles,
    launch_kernel,
    multiply_rows,
    round_up_to_power_of_two,
)

MAX_RADIX_SELECT_POINTS = 4096
LANES_PER_WARP = 1024
MAX_STREAMING_K = 64
TILE_QUERIES, TILE_REFERENCES = 32, 128  # the shape of a score tile in the streaming search


@triton.jit
def _to_sort_keys(scores: tl.tensor) -> tl.tensor:
    """Map floats to unsigned integers with the same sort order."""
    bits = scores.to(tl.int32, bitcast=True)
    return (bits ^ ((bits >> 31) | -(2**31))).to(tl.uint32, bitcast=True)


@triton.jit
def _select_top_k_kernel(
    products: tl.tensor,
    bias: tl.tensor,
    indices: tl.tensor,
    query_count: tl.tensor,
    reference_count: tl.tensor,
    k: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    mask = lanes < reference_count
    scores = tl.load(products + row * reference_count + lanes, mask, 0.0)
    scores += tl.load(bias + row // query_count * reference_count + lanes, mask, 0.0)
    keys = tl.where(mask, _to_sort_keys(scores), 0)
    threshold, bit = tl.zeros((), tl.uint32), tl.full((), 2**31, tl.uint32)
    candidate_count = tl.full((), LANES, tl.int32)
    while (bit > 0) & (candidate_count > k):  # set each bit that leaves at least k candidates
        count = tl.sum((keys >= (threshold | bit)).to(tl.int32))
        threshold = tl.where(count >= k, threshold | bit, threshold)
        candidate_count = tl.where(count >= k, count, candidate_count)
        bit >>= 1
    is_selected = keys >= threshold
    if candidate_count > k:  # break ties toward the lowest index
        is_tied = (keys == threshold).to(tl.int32)
        is_selected = (keys > threshold) | (
            is_selected & (tl.cumsum(is_tied) <= tl.sum(is_tied) - (candidate_count - k))
        )
    tl.store(indices + row * k + tl.cumsum(is_selected.to(tl.int32)) - 1, lanes, is_selected)


def _search_with_radix_select(queries: Tensor, references: Tensor, k: int) -> Tensor:
    (batch_size, query_count, _), reference_count = queries.shape, references.shape[1]
    indices = queries.new_empty(batch_size, query_count, k, dtype=torch.int64)
    terms = torch.bmm(queries, references.mT), portable.compute_knn_bias(references)
    lane_count = round_up_to_power_of_two(reference_count)
    warp_count = max(1, lane_count // LANES_PER_WARP)
    arguments = *terms, indices, query_count, reference_count, k
    launch_kernel(
        _select_top_k_kernel,
        (batch_size * query_count,),
        *arguments,
        LANES=lane_count,
        num_warps=warp_count,
    )
    return indices


@triton.jit
def _stream_top_k_kernel(
    queries: tl.tensor,
    references: tl.tensor,
    bias: tl.tensor,
    indices: tl.tensor,
    query_count: tl.tensor,
    reference_count: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    cloud = tl.program_id(1).to(tl.int64)
    points = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows, query_mask = cloud * query_count + points, points < query_count
    slots, lanes = tl.arange(0, SLOTS)[None, :], tl.arange(0, COLUMNS)
    top_scores = tl.zeros((ROWS, SLOTS), tl.float32) + tl.where(
        slots < k, -float("inf"), float("inf")
    )
    top_indices = tl.zeros((ROWS, SLOTS), tl.int32)
    start = 0
    while start < reference_count:
        columns, mask = cloud * reference_count + start + lanes, start + lanes < reference_count
        scores = multiply_rows(
            queries, rows, query_mask, references, columns, mask, WIDTH, BLOCK_K, PRECISION
        )
        scores += tl.load(bias + columns, mask, -float("inf"))[None, :]
        scores = tl.where(scores > -float("inf"), scores, -float("inf"))  # NaN to -inf
        has_improved = 1
        while has_improved > 0:  # each query's highest new score replaces its lowest top-k score
            max_score, lane = tl.max(scores, 1, return_indices=True)
            min_score, slot = tl.min(top_scores, 1, return_indices=True)
            is_replaced = (max_score > min_score)[:, None] & (slots == slot[:, None])
            top_scores = tl.where(is_replaced, max_score[:, None], top_scores)
            top_indices = tl.where(is_replaced, start + lane[:, None], top_indices)
            scores = tl.where(lanes[None, :] == lane[:, None], -float("inf"), scores)
            has_improved = tl.max((max_score > min_score).to(tl.int32), 0)
        start += COLUMNS
    tl.store(indices + rows[:, None] * k + slots, top_indices, query_mask[:, None] & (slots < k))


def _search_with_streaming(queries: Tensor, references: Tensor, k: int) -> Tensor:
    batch_size, query_count, width = queries.shape
    indices = queries.new_empty(batch_size, query_count, k, dtype=torch.int64)
    launch_kernel(
        _stream_top_k_kernel,
        (count_tiles(query_count, TILE_QUERIES), batch_size),
        queries,
        references,
        portable.compute_knn_bias(references),
        indices,
        query_count,
        references.shape[1],
        k,
        WIDTH=width,
        BLOCK_K=choose_block_size(width, 32),
        PRECISION="tf32x3",  # float32 accuracy: TF32 would select other neighbors
        ROWS=TILE_QUERIES,
        COLUMNS=TILE_REFERENCES,
        SLOTS=round_up_to_power_of_two(k),
    )
    return indices


def knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Implement `pcda.ops.knn` with the kernel for the cloud size, or with torch for a large k."""
    if k > 1 and references.shape[1] <= MAX_RADIX_SELECT_POINTS:
        return portable.search_in_tiles(_search_with_radix_select, queries, references, k)
    if k <= MAX_STREAMING_K:
        return _search_with_streaming(queries, references, k)
    return portable.knn(queries, references, k)
