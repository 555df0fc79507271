"""Checks of a target dataset's unit, up axis and content, for `train`, `inspect` and `test`."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pcda.datasets import PointCloudDataset, Scenario
from pcda.errors import require
from pcda.inference.format_detection import detect_unit
from pcda.inference.input_checks import MAX_CHECKED_CLOUDS, SCENE_HINT, check_format
from pcda.inference.reference import MAX_CLOUDS_PER_DOMAIN, CloudSample, InputReference
from pcda.inference.scene_detection import (
    count_separate_objects,
    get_min_scene_objects,
    is_mostly_scenes,
)
from pcda.utils.logging import print_warning

MIN_SCENE_FRACTION = 0.05  # A dataset contains scenes if more of its clouds than this are scenes.


def contains_scenes(dataset: PointCloudDataset, is_upright: bool) -> bool:
    """Return whether a sample of `dataset` shows that it contains scenes of many objects."""
    cache, object_counts = dataset.cache, []
    for row in dataset.drop_labels().sample_subset(MAX_CHECKED_CLOUDS).rows:
        (points,) = cache.points.read_rows(row[None], cache.counts[row])
        object_counts.append(count_separate_objects(points, is_upright))
    scene_fraction = np.mean(np.array(object_counts) >= get_min_scene_objects(is_upright))
    return is_mostly_scenes(object_counts, is_upright) or bool(scene_fraction > MIN_SCENE_FRACTION)


def build_reference(
    scenario: Scenario, datasets: list[PointCloudDataset], is_upright: bool
) -> InputReference:
    """Build the reference that describes `datasets`. New inputs should resemble the last one."""
    samples = [_read_sample(scenario, dataset) for dataset in datasets]
    has_scenes = any(contains_scenes(dataset, is_upright) for dataset in datasets)
    return replace(InputReference.from_samples(samples, is_upright), has_scenes=has_scenes)


def extend_reference(
    scenario: Scenario, saved: InputReference | None, target: PointCloudDataset, is_upright: bool
) -> InputReference:
    """Add a `target` to the `saved` reference of a checkpoint, if it has the same descriptors."""
    reference = build_reference(scenario, [target], is_upright)
    if saved is None or saved.descriptors.shape[1] != reference.descriptors.shape[1]:
        return reference
    descriptors = np.vstack([saved.descriptors, reference.descriptors])
    return InputReference(
        descriptors, reference.alignment, saved.has_scenes or reference.has_scenes
    )


def _read_sample(scenario: Scenario, dataset: PointCloudDataset) -> CloudSample:
    return CloudSample.from_dataset(dataset, MAX_CLOUDS_PER_DOMAIN, scenario.num_points)


def check_target(
    scenario: Scenario,
    target: PointCloudDataset,
    reference: InputReference | None,
    assumed_options: Collection[str],
    reference_name: str,
) -> None:
    """Raise `PcdaError` if the target contains scenes, or has another up axis or unit than assumed.

    A benchmark's domain is not checked.

    Args:
        scenario: The scenario that `target` was loaded from.
        target: The target's clouds.
        reference: The descriptors to compare with. With None, only scenes are detected.
        assumed_options: Those of "target_up" and "target_unit" that the user did not state.
        reference_name: What an error message calls the reference.
    """
    if scenario.benchmark.find_domain_name(str(scenario.target)):
        return
    up = scenario.build_domain("target").up
    if not scenario.single_objects and not (reference and reference.has_scenes):
        is_upright = reference.is_upright if reference else up != "any"
        require(
            not contains_scenes(target, is_upright),
            f"The target {scenario.target} contains scenes of many separate objects. {SCENE_HINT}",
        )
    if reference:
        is_unit_assumed = scenario.uses_metric_size and "target_unit" in assumed_options
        check_format(
            _read_sample(scenario, target),
            reference,
            up=up if "target_up" in assumed_options else None,
            unit=scenario.target_unit if is_unit_assumed else None,
            flag_prefix="--target-",
            reference_name=reference_name,
        )


def check_target_against_source(
    scenario: Scenario, source: PointCloudDataset, target: PointCloudDataset, is_upright: bool
) -> None:
    """Apply `check_target` with the source as the reference, and warn about an unlikely unit.

    Args:
        scenario: The scenario that both datasets were loaded from.
        source: The source's clouds.
        target: The target's clouds.
        is_upright: Whether the target's objects have an up axis.
    """
    reference = build_reference(scenario, [source], is_upright)
    is_up_assumed = not scenario.target_up and scenario.build_domain("target").up == "z"
    assumed_options = ["target_up"] if is_up_assumed else []
    name = "the source (whose axis is set by --source-up)"
    check_target(scenario, target, reference, assumed_options, name)
    unit = scenario.target_unit if scenario.uses_metric_size else None
    if unit and (better_unit := detect_unit(_read_sample(scenario, target), reference, unit)):
        print_warning(
            f"The target's unit is {unit}, but its objects' sizes match the source far better in "
            f"{better_unit}. Check --source-unit and --target-unit."
        )
