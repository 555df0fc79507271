"""The order of simulator steps as a setting that a resumed run must keep."""

from pcda.checkpoint.serialization import diff_configs


def test_config_diff_detects_reordered_steps():
    assert diff_configs({"steps": dict(cut=1, noise=2)}, {"steps": dict(noise=2, cut=1)})
