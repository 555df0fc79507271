import numpy as np
import pytest

from pcda.channels import Channels
from pcda.io.raw_cloud import RawCloud
from pcda.preprocessing.normalization import MAX_FPS_CANDIDATES
from pcda.preprocessing.pipeline import PreprocessingPipeline


def make_raw_cloud(row_count):
    """Return a cloud whose part labels and field are the row index, with two invalid rows."""
    points = np.random.default_rng(0).uniform(size=(row_count, 3)) * [1, 2, 3] + 100
    points[[0, 7]] = np.nan
    return RawCloud(points, np.arange(row_count), np.arange(row_count)[:, None])


@pytest.mark.parametrize("mode", ["paper", "robust"])
@pytest.mark.parametrize("row_count", [40, 500, MAX_FPS_CANDIDATES + 100])
def test_indices_and_frame_map_raw_rows_to_sampled_points(mode, row_count):
    raw, pipeline = make_raw_cloud(row_count), PreprocessingPipeline(64, mode, Channels(["row"]))
    candidates = pipeline.normalize_cloud(raw, "y")
    (sample,) = pipeline.sample_clouds([candidates])

    assert len(candidates.points) <= MAX_FPS_CANDIDATES
    assert sample.statistics[:2] == (row_count - 2, 2)
    assert sample.distinct_count == len(set(sample.indices))
    expected = sample.frame.apply(raw.points[sample.indices])
    np.testing.assert_allclose(sample.points, expected, atol=1e-5)
    np.testing.assert_array_equal(sample.parts, sample.indices)
    np.testing.assert_array_equal(sample.channels["channels"][:, 0], sample.indices)


def test_collated_size_is_the_radius_in_meters():
    corners = np.array([[30.0, 0, 0], [-30, 0, 0], [0, 10, 0], [0, -10, 0]])
    pipeline = PreprocessingPipeline(8, "paper")
    samples = pipeline.sample_clouds([pipeline.normalize_cloud(RawCloud(corners), "z")])

    assert pipeline.collate_clouds(samples, 0.01)["size"].tolist() == pytest.approx([0.3])
    assert list(pipeline.collate_clouds(samples)) == ["points"]
