"""Robust preprocessing is invariant to outliers and density, and keeps all inliers."""

import numpy as np
import pytest
from helpers import CLASSES
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from pcda.apis import Inferencer, load_config
from pcda.config.builtin_configs import list_config_names
from pcda.datasets.generated import generate_shape
from pcda.ops.cpu.spanning import build_spanning_tree
from pcda.preprocessing.normalization import normalize_cloud, sample_clouds

seeds = st.integers(0, 999)


def make_furniture(random):
    points = generate_shape(random.choice(CLASSES), random.random() < 0.5, random).points
    points = points - points.mean(0)
    return points / np.linalg.norm(points, axis=1).max()


def preprocess_points(points, up="z"):
    return sample_clouds([normalize_cloud(points, up, "robust")], 256, "robust")[0]


def sample_offset(random, radii):
    direction = random.normal(size=3)
    return radii * direction / np.linalg.norm(direction)


def make_cylinder(random, count=1000):
    around, height = random.uniform(0, 2 * np.pi, count), random.uniform(-0.5, 0.5, count)
    return np.column_stack([np.cos(around), np.sin(around), height])


@given(seeds, st.integers(1, 60))
def test_spanning_tree_matches_scipy(seed, size):
    points = np.random.default_rng(seed).random((size, 3))
    order, parents, gaps = build_spanning_tree(points, size // 2)
    assert sorted(order) == list(range(size))
    np.testing.assert_allclose(gaps, np.linalg.norm(points[order] - points[parents], axis=1))
    assert gaps.sum() == pytest.approx(minimum_spanning_tree(cdist(points, points)).sum())


@given(seeds, st.sampled_from([2.5, 4, 50, 1e9]), st.sampled_from([1, 5, 20]), st.integers(1, 3))
def test_outlier_clusters_do_not_change_the_sample(seed, radii, cluster_size, cluster_count):
    random = np.random.default_rng(seed)
    points = make_furniture(random)
    outliers = [
        sample_offset(random, radii) + random.normal(0, 0.03, (cluster_size, 3))
        for _ in range(cluster_count)
    ]
    clean, corrupted = preprocess_points(points), preprocess_points(np.vstack([points, *outliers]))
    assert (
        corrupted.outlier_count == cluster_size * cluster_count
        and corrupted.points.tolist() == clean.points.tolist()
    )
    assert corrupted.frame.radius == clean.frame.radius


@pytest.mark.parametrize("offset", [[0, 0, 0], 3, 5e6])
def test_single_zero_row_does_not_change_the_prediction(offset, glrv_run):
    points = make_cylinder(np.random.default_rng(0)) + offset
    clean, corrupted = Inferencer(glrv_run / "best.pth")([points, np.vstack([[0, 0, 0], points])])
    assert corrupted.features.tolist() == clean.features.tolist()


def test_surface_point_at_the_origin_is_an_inlier():
    grid = np.mgrid[:9, :9, :9].reshape(3, -1).T.astype(float)
    assert not preprocess_points(grid[(grid % 8 == 0).any(1)]).outlier_count


@given(seeds)
def test_center_and_radius_are_robust_to_nonuniform_density(seed):
    random = np.random.default_rng(seed)
    points = make_furniture(random)
    top = points[points[:, 2] > np.quantile(points[:, 2], 0.75)].repeat(9, 0)
    uniform, nonuniform = (
        preprocess_points(points),
        preprocess_points(np.vstack([points, random.normal(top, 0.003)])),
    )
    assert np.linalg.norm(nonuniform.frame.center - uniform.frame.center) < 0.05
    assert nonuniform.frame.radius == pytest.approx(uniform.frame.radius, rel=0.05)


@given(seeds, st.sampled_from([20, 50, 200]), st.sampled_from([1000, 30000]))
def test_thin_connected_structure_is_kept(seed, cord_point_count, cylinder_point_count):
    random = np.random.default_rng(seed)
    top = make_cylinder(random, cylinder_point_count) * np.sqrt(
        random.random((cylinder_point_count, 1))
    ) * [1, 1, 0] + [0, 0, 0.5]
    cord = np.linspace([0, 0, 0.5], [0, 0, 4], cord_point_count)
    assert not preprocess_points(
        np.vstack([make_cylinder(random, cylinder_point_count), top, cord])
    ).outlier_count


@given(seeds)
def test_nearby_and_chained_components_are_kept(seed):
    random = np.random.default_rng(seed)
    stem = random.normal(np.linspace([0, 0, 0], [0, 0, -4], 80), 0.03)
    cord = np.linspace([0.9, 0, 0.5], [0.9, 0, 6], 8)
    plate = random.normal([0.9, 0, 6], [0.2, 0.2, 0], (60, 3))
    assert not preprocess_points(
        np.vstack([make_cylinder(random) * [0.7, 0.7, 1], stem])
    ).outlier_count
    assert not preprocess_points(np.vstack([make_cylinder(random), cord, plate])).outlier_count


@given(seeds, st.sampled_from("xyz"))
def test_frame_maps_input_rows_to_the_sample_for_any_row_order(seed, up):
    random = np.random.default_rng(seed)
    points = np.vstack([make_furniture(random), [9, 9, 9]]) * 30 + 4e5
    sample = preprocess_points(points, up)
    np.testing.assert_allclose(sample.frame.apply(points[sample.indices]), sample.points, atol=1e-5)
    shuffled = preprocess_points(random.permutation(points), up)
    np.testing.assert_allclose(shuffled.points, sample.points, atol=1e-5)


def test_only_benchmark_configs_use_paper_preprocessing():
    for name in list_config_names():
        if name.startswith(("source_only", "recommended")):
            is_benchmark = any(word in name for word in ("pointda", "pointsegda", "sim2real"))
            assert (load_config(name).data.get("preparation") == "paper") == is_benchmark, name
