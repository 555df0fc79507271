"""PointNeXt, PointTransformer and DGCNN with a stride."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import build_random_batch, build_tiny_model, run_training
from mmengine.optim import OptimWrapper

from pcda.apis import Inferencer
from pcda.deploy.export import export_onnx
from pcda.errors import PcdaError
from pcda.models import check_encoder
from pcda.models.encoders.point_transformer import TransformerBlock
from pcda.models.encoders.pointnext import SetAbstraction
from pcda.models.encoders.sampling import sample_center_indices
from pcda.registry import MODELS

TINY_ENCODERS = [
    dict(type="PointNeXt", widths=[8, 8, 16], global_width=16, k=4, radius=0.6, blocks=[0, 1]),
    dict(
        type="PointTransformer",
        width=8,
        depth=2,
        num_heads=2,
        num_patches=8,
        patch_size=4,
        patch_widths=[8, 8],
        drop_path=0.1,
    ),
]
parametrize_encoders = pytest.mark.parametrize(
    "config", TINY_ENCODERS, ids=lambda config: config["type"]
)


@parametrize_encoders
@pytest.mark.parametrize(("num_points", "channels"), [(2, 0), (37, 2)])
def test_default_size_satisfies_the_contract(config, num_points, channels):
    encoder = MODELS.build(dict(type=config["type"], channels=channels))
    check_encoder(encoder, num_points, channels)


def test_set_abstraction_matches_a_loop_over_centers():
    layer, points, x = SetAbstraction(5, 8, 6, 0.3, 3).eval(), torch.rand(20, 3), torch.rand(20, 5)
    torch.nn.init.normal_(layer.pooling.norm.weight)
    coordinates, actual = layer(points[None], x[None])
    assert coordinates.shape == (1, 7, 3)
    for center, features in zip(coordinates[0], actual[0], strict=True):
        distances, order = (points - center).norm(dim=1).sort()
        neighbors = order[distances <= 0.3][:6]
        edges = torch.cat([x[neighbors], (points[neighbors] - center) / 0.3], 1)
        hidden = layer.grouping.norm(layer.grouping.linear(edges)).relu()
        pooled = layer.pooling.norm(layer.pooling.linear(hidden)).amax(0)
        torch.testing.assert_close(features, (pooled + layer.shortcut(x[order[0]])).relu())


def test_strided_dgcnn_applies_its_later_layers_to_the_sampled_points():
    options = dict(type="DGCNN", widths=[4, 6], global_width=8, k=3, align=False)
    encoder, points = MODELS.build(options | dict(stride=4)).eval(), torch.rand(1, 18, 3)
    check_encoder(encoder, 18)
    encoder.eval()
    first = encoder.layers[0](points)
    sampled = first[:, sample_center_indices(points, 5)[0]]
    expected = encoder.wide(torch.cat([sampled, encoder.layers[1](sampled)], 2))
    global_features, point_features = encoder(points)
    torch.testing.assert_close(global_features, expected)
    torch.testing.assert_close(point_features[..., :4], first)


def test_transformer_block_matches_torch_encoder_layer():
    block, x = TransformerBlock(8, 2, 0.0), torch.randn(3, 5, 8)
    reference = torch.nn.TransformerEncoderLayer(
        8, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True
    )
    reference.self_attn.in_proj_weight = block.query_key_value.weight
    reference.self_attn.out_proj = block.projection
    reference.linear1, reference.linear2 = block.mlp[1], block.mlp[3]
    torch.testing.assert_close(block(x), reference(x))


def test_centers_cover_a_cloud_in_any_order():
    line = torch.linspace(0, 1, 9)[None, :, None] * torch.ones(3)
    assert sample_center_indices(line, 3).tolist() == [[0, 8, 4]]


@parametrize_encoders
@pytest.mark.parametrize(
    ("method", "amp"),
    [
        ("glrv/small_folder", True),
        ("learnable/small_parts", False),
        ("defrec_pcm/small_folder", False),
        ("metasets/small_folder", False),
    ],
)
def test_training_step_updates_the_encoder(config, method, amp):
    model = build_tiny_model(method, {"model.encoder": config, "model.amp": amp})
    before = [parameter.clone() for parameter in model.encoder.parameters()]
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 0.01))
    losses = model.train_step(build_random_batch(parts=model.is_segmentation), wrapper)
    assert {name.split(".")[0] for name in losses} == set(model.objectives)
    for previous, parameter in zip(before, model.encoder.parameters(), strict=True):
        assert parameter.isfinite().all()
        # Batch norm cancels the gradient of a preceding bias.
        assert parameter.ndim == 1 or not parameter.equal(previous)


@pytest.mark.parametrize(
    ("config", "is_raw"),
    [
        (TINY_ENCODERS[0] | dict(widths=[8, 8], blocks=None), False),
        (TINY_ENCODERS[1] | dict(depth=1), True),
    ],
)
@pytest.mark.slow
def test_onnx_model_matches_the_inferencer(config, is_raw, class_directories, tmp_path):
    options = {"model.encoder": config, "model.head.widths": [], "train_cfg.max_epochs": 1}
    run_training("source_only/small_folder", class_directories, tmp_path, options=options)
    export_onnx(tmp_path / "best.pth", tmp_path / "model.onnx", raw=is_raw)
    inferencer = Inferencer(tmp_path / "best.pth", device="cpu")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    scans = (torch.randn(3, 60, 3) * torch.tensor([1, 2, 3])).numpy()
    expected = [result.features for result in inferencer(list(scans))]
    if is_raw:
        actual = [session.run(["features"], {"points": scan})[0][0] for scan in scans]
    else:
        inputs = inferencer.prepare(list(scans))
        # Only the first point, where sampling starts, keeps its position.
        inputs["points"] = inputs["points"][:, [0, *range(31, 0, -1)]]
        (actual,) = session.run(["features"], inputs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (dict(type="PointNeXt", widths=[8]), "at least two entries"),
        (dict(type="PointNeXt", blocks=[1]), "each of the 3 stages"),
        (dict(type="PointNeXt", stride=0), "stride=0"),
        (dict(type="PointTransformer", num_heads=5), "num_heads=5 must divide width=96"),
        (dict(type="PointTransformer", patch_size=0), "patch_size=0"),
    ],
)
def test_invalid_options_raise(config, message):
    with pytest.raises(PcdaError, match=message):
        MODELS.build(config)
