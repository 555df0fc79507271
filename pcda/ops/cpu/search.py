"""The Numba kernel for kNN search, which selects from each block of scores while it is cached.

Array indices are cast to `np.uint64`, which removes Numba's check for negative indices.
"""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pcda.ops import portable
from pcda.ops.cpu.launch import Array, compile_function, compile_inline, compile_kernel, to_matrix
from pcda.ops.cpu.panels import BLOCK_ROWS, PANEL_WIDTH, multiply_block, pack_panels
from pcda.ops.cpu.simd import (
    LANES,
    fill_vector,
    load_unmasked,
    reduce_max,
    select_lanes,
    store_indices,
    store_vector,
)

MAX_K = 64  # ranking is quadratic in k; above this, torch.topk is faster


@compile_inline
def _find_kth_largest(values: Array, size: int, k: int, columns: Array) -> float:
    """Return the k-th largest of `values[0, :size]`, by branchless rank counting."""
    result = fill_vector(values, -np.inf)
    store_vector(values, 0, size, result)
    for c in range(0, size, LANES):
        value, rank = load_unmasked(values, 0, c), fill_vector(columns, 0)
        for j in range(size):
            other = fill_vector(values, values[0, np.uint64(j)])
            rank = select_lanes(other >= value, rank + 1, rank)
        result = select_lanes(rank >= k, select_lanes(value > result, value, result), result)
    return reduce_max(result)


@compile_inline
def _select_top_k(scores: Array, i: int, k: int, values: Array, columns: Array) -> int:
    """Write the indices of the k largest `scores[i]` to `columns[0]`, and return their count.

    The count is below k only if scores are NaN. The row is partitioned into buckets. The k-th
    largest bucket maximum is a lower bound of the k-th largest score, so only the few scores above
    it are ranked. Scores equal to the bound are not ranked, because duplicate points produce many.
    """
    size = scores.shape[1]
    bucket_count = min(math.ceil(3 * k / (2 * LANES)) * LANES, size)
    for bucket in range(0, bucket_count, LANES):
        maximum = fill_vector(scores, -np.inf)
        for c in range(bucket, size, bucket_count):
            score = load_unmasked(scores, i, c)
            maximum = select_lanes(score > maximum, score, maximum)
        store_vector(values, 0, bucket, maximum)
    bound = _find_kth_largest(values, bucket_count, k, columns) if k > 1 else reduce_max(maximum)
    count = 0
    for c in range(0, size if k > 1 else 0, LANES):
        count += store_indices(columns, 0, count, load_unmasked(scores, i, c) > bound, c)
    if count > k:
        for j in range(count):
            values[0, np.uint64(j)] = scores[np.uint64(i), np.uint64(columns[0, np.uint64(j)])]
        bound, end = _find_kth_largest(values, count, k, columns), 0
        for c in range(0, count, LANES):
            end += store_indices(columns, 1, end, load_unmasked(values, 0, c) > bound, c)
        for c in range(0, count, LANES):
            end += store_indices(columns, 1, end, load_unmasked(values, 0, c) == bound, c)
        for j in range(k):
            columns[1, np.uint64(j)] = columns[0, np.uint64(columns[1, np.uint64(j)])]
        for j in range(k):
            columns[0, np.uint64(j)] = columns[1, np.uint64(j)]
        return k
    for c in range(0, size if count < k else 0, LANES):
        count += store_indices(columns, 0, count, load_unmasked(scores, i, c) == bound, c)
    return count


@compile_function
def _search_blocks(
    queries: Array, query_count: int, panels: Array, reference_count: int, blocks: range,
    indices: Array,
) -> None:  # fmt: skip
    padded_count = math.ceil(reference_count / PANEL_WIDTH) * PANEL_WIDTH
    blocks_per_cloud = math.ceil(query_count / BLOCK_ROWS)
    scores = np.empty((BLOCK_ROWS, padded_count), queries.dtype)
    values = np.empty((1, padded_count + LANES), queries.dtype)
    columns = np.empty((2, padded_count + LANES), np.int32)
    for block in blocks:
        cloud, start = block // blocks_per_cloud, block % blocks_per_cloud * BLOCK_ROWS
        first_row, row_count = cloud * query_count + start, min(BLOCK_ROWS, query_count - start)
        multiply_block(queries, first_row, row_count, panels, cloud * padded_count // LANES, scores)
        for i in range(row_count):
            count = _select_top_k(scores, i, indices.shape[1], values, columns)
            for j in range(indices.shape[1]):  # indices stay in range even for non-finite scores
                column = min(columns[0, np.uint64(j)], reference_count - 1) if j < count else 0
                indices[np.uint64(first_row + i), np.uint64(j)] = column


@compile_kernel
def _search_neighbors_kernel(
    queries: Array, query_count: int, panels: Array, reference_count: int, task_count: int,
    indices: Array,
) -> None:  # fmt: skip
    block_count = len(queries) // query_count * math.ceil(query_count / BLOCK_ROWS)
    for task in prange(task_count):
        start = np.int64(task) * block_count // task_count
        stop = (np.int64(task) + 1) * block_count // task_count
        _search_blocks(queries, query_count, panels, reference_count, range(start, stop), indices)


def knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Implement `pcda.ops.knn` with a Numba kernel, or with torch if `k > MAX_K`."""
    if k > MAX_K:
        return portable.knn(queries, references, k)
    (batch_size, query_count, _), reference_count = queries.shape, references.shape[1]
    columns = to_matrix(references)
    bias = np.einsum("ij,ij->i", columns, columns) / -2
    panels = pack_panels(columns, bias, reference_count, -np.inf)
    indices = torch.empty(batch_size, query_count, k, dtype=torch.int64)
    task_count = torch.get_num_threads()
    _search_neighbors_kernel(
        to_matrix(queries), query_count, panels, reference_count, task_count, to_matrix(indices)
    )
    return indices
