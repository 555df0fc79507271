"""The random subsampling of large clouds, as ONNX operators.

It selects the same rows as `np.random.default_rng(0).choice(n, max_count, replace=False)`, in a
different order. Any other subset changes the farthest point sample, so that the exported graph
would not reproduce the probabilities of `Inferencer`.
"""

import numpy as np
from numpy.typing import NDArray
from onnxscript import script

from pcda.deploy.onnx_preprocessing.operators import INT64, count_true, find_true_indices, op

WORD_RANGE = 2**32
EXTRA_WORD_COUNT = 4096  # for rejected draws; the largest supported cloud needs about 400
FLOYD_MIN_RATIO = 50  # from this ratio of rows to samples, NumPy uses Floyd's algorithm


def generate_random_words(max_count: int) -> NDArray[np.uint32]:
    """Return the 32-bit random words that NumPy consumes to select `max_count` rows."""
    return np.random.default_rng(0).integers(
        WORD_RANGE, size=max_count + EXTRA_WORD_COUNT, dtype=np.uint32
    )


@script(default_opset=op)
def _draw_bounded_integers(bounds, steps, words):
    """Draw an integer below each bound by Lemire's method. A rejection shifts all later draws."""
    word_indices = op.Identity(steps)
    products = op.Gather(words, word_indices) * bounds
    should_continue = op.Constant(value_int=1) > 0
    while should_continue:
        products = op.Gather(words, word_indices) * bounds
        is_rejected = op.Mod(products, WORD_RANGE) < op.Mod(WORD_RANGE, bounds)
        word_indices = word_indices + op.Cast(
            op.CumSum(op.Cast(is_rejected, to=INT64), 0) > 0, to=INT64
        )
        should_continue = count_true(is_rejected) > 0
    return products / WORD_RANGE


@script(default_opset=op)
def _sample_by_shuffle(row_count, max_count, steps, words):
    """Return the last `max_count` rows after a partial Fisher-Yates shuffle from the end."""
    tail_indices = row_count - 1 - steps
    swap_targets = _draw_bounded_integers(row_count - steps, steps, words)
    rows = op.Range(0, row_count, 1)
    last_swap = op.ScatterElements(rows * 0 - 1, swap_targets, steps, reduction="max")
    incoming_steps = op.Gather(last_swap, tail_indices)
    source_steps = op.Where(incoming_steps < 0, steps, incoming_steps)
    for _doubling in range(20):  # pointer jumping resolves chains of swaps
        source_steps = op.Gather(source_steps, source_steps)
    leaves_tail = op.And(
        swap_targets < row_count - max_count, op.Gather(last_swap, swap_targets) == steps
    )
    excluded_rows = op.Compress(op.Gather(tail_indices, source_steps), leaves_tail)
    is_swapped = op.Or(last_swap >= 0, rows >= row_count - max_count)
    return find_true_indices(op.ScatterElements(is_swapped, excluded_rows, excluded_rows < 0))


@script(default_opset=op)
def _sample_by_floyd(row_count, max_count, steps, words):
    """Draw a row up to each step's fallback row, and use the fallback row on a collision."""
    fallback_rows = row_count - max_count + steps
    drawn = _draw_bounded_integers(fallback_rows + 1, steps, words)
    _rows, first, inverse, _counts = op.Unique(drawn)
    is_duplicate = op.Gather(first, inverse) < steps
    fallback_steps = op.Max(drawn - (row_count - max_count), 0)
    is_earlier_fallback = op.And(drawn >= row_count - max_count, fallback_steps < steps)
    uses_fallback = op.Identity(is_duplicate)
    for _depth in range(8):  # each longer chain of collisions is 50 times less likely
        uses_fallback = op.Or(
            is_duplicate, op.And(is_earlier_fallback, op.Gather(uses_fallback, fallback_steps))
        )
    return op.Where(uses_fallback, fallback_rows, drawn)


@script(default_opset=op)
def select_candidates(row_count, max_count, words):
    """Select the candidate rows for farthest point sampling.

    Args:
        row_count: The number of rows in the cloud.
        max_count: The maximum number of rows to select.
        words: The result of `generate_random_words(max_count)`.

    Returns:
        Row indices, shape `[min(row_count, max_count)]`.
    """
    if row_count <= max_count:
        rows = op.Range(0, row_count, 1)
    elif max_count > row_count / FLOYD_MIN_RATIO:
        rows = _sample_by_shuffle(
            row_count, max_count, op.Range(0, max_count, 1), op.Cast(words, to=INT64)
        )
    else:
        rows = _sample_by_floyd(
            row_count, max_count, op.Range(0, max_count, 1), op.Cast(words, to=INT64)
        )
    return rows
