import pytest
from mmengine import Config

from pcda.config.overrides import apply_overrides

ENCODER = dict(type="DGCNN", k=20, align=True, frame="heading")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({".type": "PointNeXt"}, dict(type="PointNeXt", frame="heading")),
        ({".type": "PointNeXt", ".k": 8}, dict(type="PointNeXt", frame="heading", k=8)),
        ({".k": 8, ".type": "PointNeXt"}, dict(type="PointNeXt", frame="heading", k=8)),
        ({".frame": None, ".type": "PointNeXt"}, dict(type="PointNeXt", frame=None)),
        ({".type": "DGCNN"}, ENCODER),
        ({".type": "pcda.DGCNN"}, ENCODER | dict(type="pcda.DGCNN")),
        ({"._delete_": True, ".type": "DGCNN"}, dict(type="DGCNN")),
        ({".type": "PointNet", "._delete_": True}, dict(type="PointNet")),
        ({"._delete_": False}, ENCODER),
        ({"": dict(_delete_=True, type="PointNet")}, dict(type="PointNet")),
        ({".k": 8, "": dict(type="DGCNN", k=4), ".type": "PointNet"}, dict(type="PointNet")),
    ],
)
def test_new_type_and_delete_key_discard_inherited_encoder_options(options, expected):
    cfg = Config(dict(model=dict(encoder=ENCODER)))
    apply_overrides(cfg, {f"model.encoder{suffix}": value for suffix, value in options.items()})
    assert cfg.model.encoder == expected


def test_delete_key_applies_to_any_section():
    cfg = Config(dict(augment=dict(turn=dict(type="RandomTurn"), jitter=dict(sigma=1)), seed=0))
    options = {"augment.turn": None, "augment.jitter.type": "Jitter", "augment._delete_": True}
    apply_overrides(cfg, options)
    assert cfg.to_dict() == dict(augment=dict(jitter=dict(type="Jitter")), seed=0)
