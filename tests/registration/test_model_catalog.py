import numpy as np
import pytest
import trimesh
from registration_scenes import compute_pose_error, create_bolt, create_bracket, render_crop

from pcda.errors import PcdaError
from pcda.registration import Decision, ModelCatalog, MultiStartICP, load_surface_model, model_files
from pcda.registration.sensor import measure_sensor_errors

MESHES = {"bracket": create_bracket(), "m8": create_bolt(8), "m10": create_bolt(10)}


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    (directory / "bracket").mkdir()
    for label, name in {"bracket": "bracket/v2.stl", "m8": "m8.stl", "m10": "m10.ply"}.items():
        MESHES[label].export(directory / name)
    return ModelCatalog(directory, model_unit="mm", scan_unit="m", max_loaded_models=2)


@pytest.mark.parametrize("label", MESHES)
@pytest.mark.parametrize("candidates", [None, ["m10"], ["removed", "m8"]])
def test_match_returns_true_class_for_any_candidates(catalog, label, candidates):
    match = catalog.match(render_crop(MESHES[label], 1, 0.0002, 64)[0], candidates)
    assert (match.label, match.decision) == (label, Decision.CONFIDENT)
    assert match.runner_up_fitness < match.fitness - 0.1


def test_pose_maps_file_coordinates_in_scan_unit(catalog):
    points, expected_pose = render_crop(MESHES["bracket"], 0)
    assert compute_pose_error(MESHES["bracket"], catalog.match(points).pose, expected_pose) < 0.0015


def test_candidate_with_near_perfect_fit_skips_other_models(catalog):
    points, _ = render_crop(MESHES["m10"], 1, 0.0001, 96)
    assert list(catalog.match(points, ["m10"]).class_fitness) == ["m10"]
    assert len(catalog.match(points).class_fitness) > 1


def test_unknown_object_and_empty_crop_have_no_fit(catalog):
    points, _ = render_crop(trimesh.creation.icosphere(2, 25), 0)
    assert catalog.match(points, ["bracket"]).decision == Decision.NO_FIT
    match = catalog.match(np.empty((0, 3)))
    assert (match.label, match.pose, match.fitness) == (None, None, 0)
    assert match.decision == Decision.NO_FIT


@pytest.mark.parametrize("candidates", [["a", "b"], ["b", "a"]])
def test_first_candidate_wins_between_identical_models(catalog, candidates):
    duplicates = ModelCatalog(dict.fromkeys("ab", catalog.paths["bracket"]), "mm")
    match = duplicates.match(render_crop(MESHES["bracket"], 0)[0], candidates)
    assert (match.label, match.decision) == (candidates[0], Decision.DOUBTFUL)


def test_cache_is_reused_until_it_is_corrupt_or_the_file_changes(tmp_path, monkeypatch, catalog):
    model, calls = catalog.get_model("m8"), []
    monkeypatch.setattr(model_files, "build_surface_model", lambda *_: calls.append(1) or model)
    path, cache_directory = tmp_path / "bolt.stl", tmp_path / "cache"
    MESHES["m8"].export(path)
    load_surface_model(path, "mm", "m", cache_directory)
    np.testing.assert_equal(vars(load_surface_model(path, "mm", "m", cache_directory)), vars(model))
    assert len(calls) == 1
    (cache_path,) = cache_directory.iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:1000])
    load_surface_model(path, "mm", "m", cache_directory)
    load_surface_model(path, "cm", "m", cache_directory)
    MESHES["m10"].export(path)
    load_surface_model(path, "mm", "m", cache_directory)
    assert len(calls) == 4


def test_declared_unit_overrides_model_unit(tmp_path):
    points, _ = trimesh.sample.sample_surface(trimesh.creation.icosphere(3, 20), 500, seed=0)
    path = tmp_path / "ball.csv"
    np.savetxt(path, points, delimiter=",", header="X [mm],Y [mm],Z [mm]", comments="")
    assert load_surface_model(path, "in", "cm").radius == pytest.approx(2, rel=0.05)


def test_invalid_model_directory_raises_error(tmp_path):
    with pytest.raises(PcdaError, match="has no mesh"):
        ModelCatalog(tmp_path)
    (tmp_path / "bolt.ply").write_text("not a mesh")
    with pytest.raises(PcdaError, match=r"Cannot load the model .*bolt\.ply"):
        ModelCatalog(tmp_path).match(np.ones((20, 3)))
    MESHES["m8"].export(tmp_path / "bolt.stl")
    with pytest.raises(PcdaError, match="'bolt' has two model files"):
        ModelCatalog(tmp_path)


def test_trusted_candidate_skips_other_models_only_if_it_fits_well(catalog):
    points, _ = render_crop(MESHES["m10"], 1, 0.0005, 64)
    assert list(catalog.match(points, ["m10"], trust_candidate=True).class_fitness) == ["m10"]
    assert catalog.match(points, ["bracket"], trust_candidate=True).label == "m10"


def test_calibration_raises_thresholds_only_for_a_precise_sensor():
    unknown = np.full(10, 0.8)
    precise = MultiStartICP().calibrate_thresholds(np.append(np.full(30, 0.98), unknown))
    assert 0.8 < precise["min_fitness"] < precise["confident_fitness"] < 0.98
    for fitness in np.full(30, 0.7), np.full(3, 0.98):
        assert MultiStartICP().calibrate_thresholds(fitness)["min_fitness"] == 0.67


@pytest.mark.parametrize(("noise", "occlusion"), [(0.0002, 0.0), (0.0006, 0.3)])
def test_sensor_errors_are_measured_from_the_fit(catalog, noise, occlusion):
    points, pose = render_crop(MESHES["bracket"], 0, noise, 96)
    points = points[points[:, 0] >= np.quantile(points[:, 0], occlusion)]
    model = catalog.get_model("bracket")
    errors = measure_sensor_errors(model, points, catalog.registration.refine(model, points, pose))
    assert 0.4 * noise < errors["noise"] * model.radius < 1.1 * noise  # along the normal
    assert 0.4 * occlusion <= errors["occlusion"] < occlusion + 0.05  # Gap borders count as seen.
