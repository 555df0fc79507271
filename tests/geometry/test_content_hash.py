"""The content hash matches copies of a scan, and no other scans."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcda.geometry.content_hash import compute_content_hash, find_matching_hashes, is_same_content


def sample_box(rng, count):
    return rng.random((count, 3)) * [1, 0.6, 0.3]


@given(st.integers(0, 999), st.sampled_from([20, 500, 20000]))
def test_hash_is_invariant_to_order_rounding_origin_unit_and_invalid_rows(seed, count):
    rng = np.random.default_rng(seed)
    points = sample_box(rng, count)
    copy = 1000 * rng.permutation(points).round(3) + [5e5, 4e6, 100]
    copy = np.vstack([copy, np.zeros((9, 3)), np.full((2, 3), np.nan)])
    assert is_same_content(compute_content_hash(points), compute_content_hash(copy))


@pytest.mark.parametrize("outliers", [np.empty((0, 3)), np.full((1, 3), 9999)])
def test_independent_scans_of_one_object_do_not_match(outliers):
    rng = np.random.default_rng(0)
    clouds = [np.vstack([sample_box(rng, 64), outliers]) for _ in range(300)]
    hashes = list(map(compute_content_hash, clouds))
    assert find_matching_hashes(hashes, hashes) == [[index] for index in range(300)]


def test_stored_hash_still_matches():
    points = np.sin(np.arange(300).reshape(100, 3) ** 2)
    assert is_same_content("v1-e3e2eed630d504c5dc1c03f2160229ff", compute_content_hash(points))


@pytest.mark.parametrize("text", ["", "v1-", "v1-" + "g" * 32, "#VALUE!"])
def test_malformed_hash_does_not_match(text):
    assert not is_same_content(text, compute_content_hash(np.eye(3)))
