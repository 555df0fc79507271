"""A unit that a file declares takes precedence over the unit of its domain."""

import io
from zipfile import ZipFile

import numpy as np
import pytest
import trimesh

from pcda.cli import main
from pcda.datasets.scenario import Scenario
from pcda.errors import PcdaError
from pcda.io.readers import read_shape
from pcda.preprocessing.pipeline import PreprocessingPipeline
from pcda.simulation.depth_camera import import_open3d


def test_files_in_different_units_have_equal_metric_size(tmp_path):
    box = trimesh.creation.box([1, 2, 4])
    box.export(tmp_path / "inches.stl")
    box.apply_scale(25.4).export(tmp_path / "millimeters.3mf")
    options = dict(source=str(tmp_path), source_unit="in", target_unit="m")
    dataset = Scenario(dict(type="ClassFolder"), 32, 32, **options).load_dataset("source")
    np.testing.assert_allclose(dataset.cache.extents, [[1, 2, 4]] * 2, rtol=1e-6)
    radius = 0.0254 * np.linalg.norm([1, 2, 4]) / 2
    np.testing.assert_allclose(dataset.get_metric_radii(), radius, rtol=0.05)

    pipeline = PreprocessingPipeline(32, "robust")
    raw_clouds = [read_shape(path).to_raw_cloud() for path in sorted(tmp_path.iterdir())]
    samples = pipeline.sample_clouds([pipeline.normalize_cloud(raw, "z") for raw in raw_clouds])
    sizes = pipeline.collate_clouds(samples, 0.0254)["size"]
    np.testing.assert_allclose(sizes, dataset.get_metric_radii(), rtol=1e-6)


@pytest.mark.parametrize(("flags", "radius"), [([], 500), (["--unit", "cm"], 50)])
def test_simulated_scans_share_one_unit(flags, radius, tmp_path):
    try:
        import_open3d()
    except PcdaError as error:
        pytest.skip(str(error))
    (tmp_path / "cad").mkdir()
    trimesh.creation.icosphere(radius=500).export(tmp_path / "cad/a_millimeters.3mf")
    content = io.BytesIO(trimesh.creation.icosphere(radius=0.5).export(file_type="3mf"))
    with ZipFile(content) as original, ZipFile(tmp_path / "cad/b_meters.3mf", "w") as copy:
        for name in original.namelist():
            copy.writestr(name, original.read(name).replace(b'"millimeter"', b'"meter"'))
    assert main(["scan", str(tmp_path / "cad"), str(tmp_path / "scans"), *flags]) == 0
    distances = [
        np.linalg.norm(read_shape(path).points, axis=1) for path in tmp_path.glob("scans/*")
    ]
    assert [values.mean() for values in distances] == pytest.approx([radius] * 2, rel=0.02)
