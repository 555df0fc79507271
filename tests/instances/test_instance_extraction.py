import numpy as np
import pytest
from generated_scenes import (
    BIN_WALLS,
    ROOM,
    STACKED_BOXES,
    TABLE,
    compute_best_ious,
    generate_street,
    render_boxes,
    sample_box,
)

from pcda.errors import PcdaError
from pcda.geometry.axes import TO_Z_UP
from pcda.instances import InstanceExtractor, MorphologicalGround
from pcda.instances.base import build_leveling_rotation
from pcda.instances.tiles import iterate_tiles
from pcda.io.scenes import Scene


def assert_objects_match(result, expected, min_iou=0.8):
    ious = compute_best_ious(result.instances, expected)
    assert ious.min() > min_iou, ious
    assert len(result.objects) == len(ious)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": 0},
        {"noise": 0.002, "width": 400},
        {"supports": TABLE + ROOM, "pitch": 30},
        {"supports": TABLE + BIN_WALLS, "pitch": 80},
    ],
    ids=["table", "noise_free", "noisy", "room", "bin"],
)
def test_stacked_and_touching_boxes_are_separated(options):
    depth, expected, camera = render_boxes(STACKED_BOXES, **options)
    result = InstanceExtractor()(Scene.from_depth(depth, camera))
    assert_objects_match(result, expected)
    assert np.array_equal(result.instances == -2, depth.ravel() == 0)
    for item in result.objects:
        assert np.array_equal(item.indices, np.flatnonzero(result.instances == item.instance))
        np.testing.assert_allclose(item.size, np.ptp(result.scene.points[item.indices], axis=0))


def test_shuffled_cloud_in_millimeters_gives_the_objects_of_its_depth_image():
    depth, expected, camera = render_boxes(STACKED_BOXES)
    order = np.random.default_rng(0).permutation(depth.size)
    scene = Scene(Scene.from_depth(depth, camera).points[order] * 1000, "mm")
    assert_objects_match(InstanceExtractor()(scene), expected.ravel()[order])


@pytest.mark.parametrize("offset", [(0, 0, 0.75), (500, -20, 3)])
def test_merged_scan_without_a_viewpoint_is_segmented(offset):
    rng = np.random.default_rng(0)
    table = rng.uniform((-0.45, -0.35, 0), (0.45, 0.35, 0), (25_000, 3))
    clouds = [table, *(sample_box(rng, *box, 60_000) for box in STACKED_BOXES[:3])]
    expected = np.repeat(range(4), [len(cloud) for cloud in clouds])
    points = np.concatenate(clouds) + offset + rng.normal(0, 2e-4, (len(expected), 3))
    assert_objects_match(InstanceExtractor()(Scene(points, "m")), expected)


@pytest.mark.parametrize("up", [None, "z"])
def test_ceiling_is_not_taken_for_the_support(up):
    rng = np.random.default_rng(0)
    floor = rng.uniform((0, 0, 0), (5, 4, 0), (6000, 3))
    shell = sample_box(rng, (0, 0, 0), (5, 4, 2.6), 300)
    cabinet = sample_box(rng, (2, 1, 0), (3, 2, 1), 300)
    result = InstanceExtractor(up)(Scene(np.r_[floor, shell, cabinet], "m"))
    assert result.up[2] > 0.99 and (result.instances[-len(cabinet) :] > 0).mean() > 0.9


@pytest.mark.parametrize("objects", [[], STACKED_BOXES[2:3]])
def test_empty_table_has_no_object_and_a_single_box_is_no_bin(objects):
    depth, expected, camera = render_boxes(objects)
    result = InstanceExtractor()(Scene.from_depth(depth, camera))
    assert len(result.objects) == len(objects)
    assert np.mean((result.instances > 0) == (expected.ravel() > 0)) > 0.99


def test_euclidean_segmenter_joins_touching_boxes():
    depth, expected, camera = render_boxes(STACKED_BOXES)
    result = InstanceExtractor(segmenter="EuclideanSegmenter")(Scene.from_depth(depth, camera))
    assert compute_best_ious(result.instances, (expected + 1) // 2).min() > 0.8


def test_detector_masks_keep_their_numbers_and_lose_the_support():
    depth, expected, camera = render_boxes(STACKED_BOXES)
    mask = expected == 3
    scene = Scene.from_depth(depth, camera).attach_masks([mask & False, mask | np.roll(mask, 3, 1)])
    result = InstanceExtractor()(scene)
    assert [item.instance for item in result.objects] == [2]
    assert (expected.ravel()[result.objects[0].indices] != -1).mean() > 0.99


@pytest.mark.parametrize(
    ("up", "unit", "density", "slope"),
    [("z", "m", 40, 0.08), ("-y", "mm", 40, 0.08), ("z", "m", 12, 0.3)],
)
def test_street_objects_are_separated_on_sloped_ground(up, unit, density, slope):
    points, expected = generate_street(density=density, slope=slope)
    points = (points + np.array([5e5, 4e6, 300])) @ TO_Z_UP[up].T * {"m": 1, "mm": 1000}[unit]
    result = InstanceExtractor(up)(Scene(points, unit))
    ious = compute_best_ious(result.instances, expected)
    assert ious[:4].min() > 0.75 and ious[4] > 0.55, ious
    assert (result.instances[expected == -1] == -1).mean() > 0.95


def test_points_below_the_ground_do_not_lower_it():
    points, expected = generate_street(density=12)
    points[:10, 2] -= 5
    assert MorphologicalGround()(points).is_support[expected == -1].mean() > 0.97


def test_objects_on_tile_borders_are_not_cut():
    points, expected = generate_street((2, 1), density=25)
    result = InstanceExtractor(max_tile_points=8000)(Scene(points, "m"))
    reference = InstanceExtractor()(Scene(points, "m"))
    ious, reference_ious = (compute_best_ious(r.instances, expected) for r in (result, reference))
    assert ious[0] > 0.9 and (ious > reference_ious - 0.1).all(), (ious, reference_ious)


def test_every_point_is_inside_exactly_one_tile():
    points = np.random.default_rng(0).integers(0, 65, (5000, 3)).astype(float)
    points[0] = 1e7
    tiles = list(iterate_tiles(points, np.arange(5000), np.eye(3)[:, :2], 500))
    inside = np.concatenate([tile.indices[tile.distances < 0] for tile in tiles])
    assert len(tiles) > 10 and np.array_equal(np.sort(inside), np.arange(5000))


@pytest.mark.parametrize("scale", [0.1, 30])
@pytest.mark.parametrize("count", [1, 2, 5, 200])
@pytest.mark.parametrize("axes", [(1, 1, 1), (1, 1, 0), (1, 0, 0), (0, 0, 0)])
def test_degenerate_clouds_give_a_valid_result(scale, count, axes):
    points = 1 + np.random.default_rng(0).random((count, 3)) * axes * scale
    result = InstanceExtractor()(Scene(points, "m"))
    assert set(result.instances[result.instances > 0]) == {o.instance for o in result.objects}


def test_sparse_cloud_without_a_unit_is_ambiguous():
    depth, _, camera = render_boxes(STACKED_BOXES)
    with pytest.raises(PcdaError, match="Specify --unit"):
        InstanceExtractor()(Scene(Scene.from_depth(depth, camera).points * 1000))


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 0, -1), (0.6, -0.64, 0.48)])
def test_leveling_rotation_maps_up_to_z(up):
    rotation = build_leveling_rotation(np.array(up))
    np.testing.assert_allclose(up @ rotation, [0, 0, 1], atol=1e-12)
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
    assert np.linalg.det(rotation) > 0
