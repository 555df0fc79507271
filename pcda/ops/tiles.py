"""Tiled evaluation, which bounds the size of temporary tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pcda.ops.memory import allocate_tensor

CPU_TILE_ELEMENTS = 2**20  # per thread; such a tile fits in the cache, and malloc reuses its pages
GPU_TILE_ELEMENTS = 2**28  # each tile adds kernel launches, so a full-size DGCNN layer is one tile
OVERSIZE_FACTOR = 8  # an item that exceeds the budget by this factor forms a single-item tile

_INITIAL_THREAD_COUNT = torch.get_num_threads()  # torch.compile cannot trace this call


def _get_thread_count() -> int:
    return _INITIAL_THREAD_COUNT if torch.compiler.is_compiling() else torch.get_num_threads()


def split_into_tiles(item_count: int, elements_per_item: int, device: torch.device) -> list[slice]:
    """Split a range of items into tiles that fit the device's element budget.

    Args:
        item_count: The number of items.
        elements_per_item: The number of temporary tensor elements that one item requires.
        device: The device of the computation.

    Returns:
        Consecutive slices that cover `range(item_count)`.
    """
    if device.type == "cpu":
        budget, thread_count = CPU_TILE_ELEMENTS, _get_thread_count()
    else:
        budget, thread_count = GPU_TILE_ELEMENTS, 1
    is_oversized = elements_per_item > OVERSIZE_FACTOR * budget
    tile_size = 1 if is_oversized else thread_count * max(1, budget // elements_per_item)
    return [slice(start, start + tile_size) for start in range(0, item_count, tile_size)]


def _add_results(
    totals: Sequence[Tensor], results: Sequence[Tensor], fraction: float
) -> list[Tensor]:
    return [total + result for total, result in zip(totals, results, strict=True)]


def map_tiles(
    function: Callable[[slice], Sequence[Tensor]],
    items: Tensor,
    elements_per_item: int,
    concat_count: int,
    reduce: Callable[[Sequence[Tensor], Sequence[Tensor], float], list[Tensor]] = _add_results,
) -> Any:
    """Apply a function to each tile, and combine the results.

    Each result is copied into a preallocated output immediately. A list of per-tile results would
    fragment the heap and prevent the reuse of freed temporaries.

    Args:
        function: A function from a slice of `items` to a sequence of tensors.
        items: The tensor whose first dimension is tiled.
        elements_per_item: The number of temporary tensor elements that one item requires.
        concat_count: The number of leading results that are concatenated along dimension 0.
        reduce: The function that combines the remaining results. It receives the running totals,
            a tile's results, and that tile's fraction of the items so far. The default adds them.

    Returns:
        A tuple of the concatenated results followed by the reduced results.
    """
    item_count = len(items)
    tiles = split_into_tiles(item_count, elements_per_item, items.device)
    results = function(tiles[0])
    if len(tiles) == 1:
        return tuple(results)
    outputs = [allocate_tensor(x, (item_count, *x.shape[1:])) for x in results[:concat_count]]
    totals = results[concat_count:]
    for tile in tiles:
        if tile.start:
            results = function(tile)
            fraction = len(results[0]) / (tile.start + len(results[0]))
            totals = reduce(totals, results[concat_count:], fraction)
        for output, result in zip(outputs, results, strict=False):
            output[tile] = result
    return (*outputs, *totals)
