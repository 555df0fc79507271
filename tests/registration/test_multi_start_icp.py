import numpy as np
import pytest
import trimesh
from registration_scenes import (
    compute_pose_error,
    create_box,
    create_bracket,
    create_pose,
    render_crop,
)
from scipy.spatial.transform import Rotation

from pcda.errors import PcdaError
from pcda.registration import REGISTRATIONS, MultiStartICP, build_surface_model
from pcda.registration.verification import (
    CONFIRMED,
    OCCLUDED,
    UNMEASURED,
    VIOLATED,
    DepthImage,
    verify_poses,
)

MESH = create_bracket()


@pytest.fixture(scope="module")
def model():
    return build_surface_model(MESH.vertices, MESH.faces, scale=0.001)


@pytest.mark.parametrize("seed", range(6))
def test_register_recovers_pose_in_camera_frame(model, seed):
    points, expected_pose = render_crop(MESH, seed)
    fit = REGISTRATIONS.build({"type": "MultiStartICP"}).register(model, points)
    assert compute_pose_error(MESH, fit.pose, expected_pose) < 0.0015
    assert 0.9 < fit.fitness <= 1
    np.testing.assert_allclose(fit.viewpoint, 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("centroid", [(0, 0, 0), (0, 0, 1), (4e5, 5e6, 100)])
def test_register_recovers_pose_when_origin_is_not_the_sensor(model, centroid, seed):
    points, pose = render_crop(MESH, seed)
    frame = create_pose(seed + 10, centroid)
    frame[:3, 3] -= frame[:3, :3] @ points.mean(0)
    fit = MultiStartICP().register(model, trimesh.transform_points(points, frame))
    assert compute_pose_error(MESH, fit.pose, frame @ pose) < 0.002
    assert fit.fitness > 0.75


def test_register_uses_given_viewpoint(model):
    points, pose = render_crop(MESH, 0)
    frame = create_pose(1, (1, 2, 3))
    fit = MultiStartICP().register(model, trimesh.transform_points(points, frame), frame[:3, 3])
    np.testing.assert_allclose(fit.viewpoint, (1, 2, 3))
    assert compute_pose_error(MESH, fit.pose, frame @ pose) < 0.0015


def test_register_accepts_dense_cloud_as_model():
    cloud, _ = trimesh.sample.sample_surface(MESH, 12000, seed=0)
    points, expected_pose = render_crop(MESH, 1)
    fit = MultiStartICP().register(build_surface_model(cloud, scale=0.001), points)
    assert compute_pose_error(MESH, fit.pose, expected_pose) < 0.002


def test_trailing_background_and_invalid_points_are_outliers(model):
    points, expected_pose = render_crop(MESH, 2)
    trail = points[points[:, 1].argmin()] * np.linspace(1.05, 1.8, len(points) // 10)[:, None]
    invalid = [[np.nan, 0, 0], [0, 0, 0]]
    fit = MultiStartICP().register(model, np.concatenate([points, trail, invalid]))
    assert compute_pose_error(MESH, fit.pose, expected_pose) < 0.0015
    assert fit.fitness > 0.9
    assert fit.inliers[: len(points)].mean() > 0.98
    assert not fit.inliers[len(points) :].any()
    assert np.isnan(fit.residuals[-2:]).all()


def test_tolerance_and_residuals_increase_with_sensor_noise(model):
    fits = [MultiStartICP().register(model, render_crop(MESH, 3, s)[0]) for s in (0.0002, 0.001)]
    assert fits[1].tolerance > 1.5 * fits[0].tolerance
    for fit, noise in zip(fits, (0.0002, 0.001), strict=True):
        # The noise is along the rays, so its component along the normals is smaller.
        assert 0.4 * noise < fit.residuals[fit.inliers].std() < 1.1 * noise


def test_refine_converges_from_perturbed_pose(model):
    points, expected_pose = render_crop(MESH, 4)
    perturbation = trimesh.transformations.rotation_matrix(0.2, (1, 2, 3), points.mean(0))
    perturbation[:3, 3] += 0.003
    fit = MultiStartICP().refine(model, points, perturbation @ expected_pose)
    assert compute_pose_error(MESH, fit.pose, expected_pose) < 0.0015


def test_register_returns_none_for_too_few_points_or_wrong_unit(model):
    points, _ = render_crop(MESH, 0)
    for crop in (points[:0], points[:5], np.tile(points[0], (100, 1)), points * 1000):
        assert MultiStartICP().register(model, crop) is None


def test_surface_model_excludes_inner_faces_and_orients_normals_outward():
    mesh = trimesh.util.concatenate([create_box((10, 10, 10)), create_box((8, 8, 8))])
    positions, normals = np.hsplit(
        build_surface_model(mesh.vertices, mesh.faces[:, ::-1]).surfels, 2
    )
    np.testing.assert_allclose(np.abs(positions).max(1), 5, atol=1e-3)
    # A surfel on an edge is seen from both sides of its plane.
    is_off_edge = np.median(np.abs(positions), axis=1) < 4.8
    np.testing.assert_allclose((positions * normals).sum(1)[is_off_edge], 5, atol=1e-3)


@pytest.mark.parametrize(
    ("depth", "index", "outcome"),
    [(0.5, 0, CONFIRMED), (0.6, 0, VIOLATED), (0.4, 0, OCCLUDED), (0.5, -1, UNMEASURED)],
)
def test_verify_poses_classifies_measurement_by_depth(model, depth, index, outcome):
    # The bracket's flat underside, at z = 0, faces the camera from a distance of 0.5.
    camera_to_model = np.eye(4)
    camera_to_model[2, 3] = -model.center[2] - 0.5
    camera_to_model[:3, :3] = Rotation.from_euler("z", 0.3).as_matrix()
    image = DepthImage(
        np.array([[0, 0, depth]]), np.full((99, 99), index), (99.0, 99.0, 49.0, 49.0)
    )
    assert verify_poses(model, image, camera_to_model[None], 0.002)[0, outcome] > 0.98


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda model: MultiStartICP(tolerance=0), "tolerance must be positive"),
        (lambda model: MultiStartICP(min_fitness=0.99), "min_fitness"),
        (lambda model: MultiStartICP().register(model, np.ones((9, 2))), r"points .* \(9, 2\)"),
        (lambda model: MultiStartICP().refine(model, MESH.vertices, 2 * np.eye(4)), "pose must"),
        (lambda model: build_surface_model(MESH.vertices), "needs 100 distinct points"),
        (lambda model: build_surface_model(0 * MESH.vertices, MESH.faces), "area of 0"),
        (lambda model: build_surface_model(MESH.vertices, MESH.faces + 1), "faces must index"),
    ],
)
def test_invalid_argument_raises_error(model, function, message):
    with pytest.raises(PcdaError, match=message):
        function(model)
