"""The input stem: canonicalization, channels and metric size for any encoder."""

import pytest
import torch
from helpers import SMALL_CONFIGS, build_tiny_model
from mmengine.optim import OptimWrapper
from scipy.spatial.transform import Rotation

from pcda.batch import Batch
from pcda.errors import PcdaError
from pcda.models import Encoder, Features
from pcda.models.stem import build_encoder

INPUT_OPTIONS = {"data.channels": ["heat"], "data.source_unit": "m", "data.target_unit": "m"}


@pytest.mark.parametrize("config", [*SMALL_CONFIGS, "learnable/pointnet_pointda_augment"])
def test_every_method_trains_with_channels_and_size(config):
    model = build_tiny_model(config, INPUT_OPTIONS)
    source, target = (
        dict(points=torch.rand(4, 64, 3), channels=torch.rand(4, 64, 1), size=torch.rand(4) + 1)
        for _ in range(2)
    )
    source["labels"] = torch.randint(3, (4, 64) if model.is_segmentation else (4,))
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 0.1))
    for progress in 0, 0.9:
        batch = Batch(source, lambda: target, torch.tensor([0, -1, 2, -1]), 2, 2, progress)
        assert all(loss.isfinite() for loss in model.train_step(batch, wrapper).values())
    assert model.encoder.size_embedding.out.weight.any()


class PointsOnlyEncoder(Encoder):
    global_width = point_width = 5

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 5)

    def forward(self, points):
        point_features = self.linear(points).sin()
        return Features(point_features.mean(1), point_features)


class PassthroughEncoder(Encoder):
    takes = ("channels", "size")

    def __init__(self, channels, size):
        super().__init__()
        self.global_width, self.point_width = int(size), channels

    def forward(self, points, channels, size):
        return Features(size[:, None], channels)


def encode_clouds(stem, encoder, clouds):
    return stem.run_encoder(encoder, clouds, stem.build_inputs(encoder, clouds, None))


@pytest.mark.parametrize("encoder_type", [PointsOnlyEncoder, "PointNet"])
def test_axes_frame_makes_any_encoder_rotation_invariant(encoder_type):
    stem, encoder = build_encoder(dict(type=encoder_type, frame="axes"))
    points = torch.rand(2, 50, 3).square() * torch.tensor([1, 2, 4])
    rotated = points @ torch.from_numpy(Rotation.random(None, 0).as_matrix()).float()
    expected, actual = (
        encode_clouds(stem, encoder.eval(), {"points": p}) for p in (points, rotated)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


def test_points_only_encoder_receives_size_embedding():
    stem, encoder = build_encoder(dict(type=PointsOnlyEncoder), ("size",))
    clouds = {"points": torch.rand(1, 20, 3).expand(2, -1, -1), "size": torch.tensor([1.0, 3])}
    torch.testing.assert_close(encode_clouds(stem, encoder, clouds), encoder(clouds["points"]))
    torch.nn.init.normal_(encoder.state_dict()["size_embedding.out.weight"])
    small, large = encode_clouds(stem, encoder, clouds).global_features
    assert (small - large).abs().max() > 0.1


def test_encoder_that_takes_channels_and_size_receives_them_unchanged():
    stem, encoder = build_encoder(dict(type=PassthroughEncoder), ("channels", "size"), 2)
    clouds = dict(points=torch.rand(3, 9, 3), channels=torch.rand(3, 9, 2), size=torch.rand(3))
    size, channels = encode_clouds(stem, encoder, clouds)
    assert size[:, 0].equal(clouds["size"]) and channels.equal(clouds["channels"])
    assert not encoder.state_dict()


def test_stem_layers_precede_encoder_layers_in_state_dict():
    _, encoder = build_encoder(dict(type="DGCNN", align=False), ("channels", "size"), 2)
    module_names = dict.fromkeys(key.partition(".")[0] for key in encoder.state_dict())
    assert list(module_names) == ["channel_norm", "size_embedding", "layers", "wide"]


def test_invalid_frame_raises():
    with pytest.raises(PcdaError, match="frame must be 'heading', 'axes' or None, not 'yaw'"):
        build_encoder(dict(type="DGCNN", frame="yaw"))
