"""The `meta` entry of a checkpoint, which identifies a run's config and data."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

import pcda
from pcda.checkpoint.compatibility import find_resume_conflicts
from pcda.checkpoint.serialization import strip_absolute_paths, to_serializable
from pcda.datasets import PointCloudDataset, TrainLoader
from pcda.datasets.duplicates import check_not_trained_on, compute_content_hashes
from pcda.datasets.given_labels import GivenLabels
from pcda.errors import format_truncated_list, require
from pcda.utils.logging import print_warning

DIGEST_DESCRIPTIONS = {
    "labelled": "the labelled clouds",
    "validation": "the validation clouds",
    "unlabelled": "the unlabelled clouds",
    "labelled parts": "the labelled clouds' part labels",
    "validation parts": "the validation clouds' part labels",
    "given": "the labels of --labels",
    "checks": "the validation labels of --labels",
}


def build_run_metadata(
    cfg: Config,
    loader: TrainLoader,
    val: PointCloudDataset,
    target_up: str,
    given_labels: GivenLabels | None,
) -> dict[str, Any]:
    """Return a checkpoint's `meta`, except for the epoch.

    Args:
        cfg: The resolved config.
        loader: The training loader.
        val: The validation split.
        target_up: The target's up axis, or "any".
        given_labels: The target labels of `--labels`, if any.
    """
    labeled_target = loader.dataset if cfg.data.get("labels_from") == "target" else loader.given
    return {
        "pcda_version": pcda.__version__,
        "config": strip_absolute_paths(to_serializable(cfg.to_dict())),
        "classes": list(loader.dataset.classes),
        "target_up": target_up,
        "data_digests": {
            "labelled": loader.dataset.compute_digest(),
            "validation": val.compute_digest(),
            "unlabelled": loader.target.compute_digest(),
            "labelled parts": loader.dataset.compute_parts_digest(),
            "validation parts": val.compute_parts_digest(),
            "given": _compute_label_digest(loader.given),
            "checks": _compute_label_digest(given_labels.val if given_labels else None),
        },
        "label_counts": given_labels.counts if given_labels else {},
        "labeled_scan_hashes": compute_content_hashes(labeled_target) if labeled_target else [],
    }


def _compute_label_digest(dataset: PointCloudDataset | None) -> str:
    return dataset.compute_digest() + dataset.compute_parts_digest() if dataset else ""


def inherit_labeled_scans(
    meta: dict[str, Any], saved_meta: Mapping[str, Any], given_labels: GivenLabels | None, path: str
) -> None:
    """Add the labeled scans of the checkpoint that a run starts from to the run's metadata.

    Args:
        meta: The current run's metadata, which is modified in place.
        saved_meta: The checkpoint's metadata.
        given_labels: The target labels of `--labels`, if any.
        path: The checkpoint's path, for messages.

    Raises:
        PcdaError: If the checkpoint was trained on a validation scan of `given_labels`.
    """
    inherited = saved_meta.get("labeled_scan_hashes", [])
    meta["labeled_scan_hashes"] = sorted({*meta["labeled_scan_hashes"], *inherited})
    if not given_labels or not given_labels.val:
        return
    check_not_trained_on(given_labels.val, inherited, path)
    if "labeled_scan_hashes" not in saved_meta and saved_meta.get("label_counts", {}).get("train"):
        print_warning(
            f"{path} was trained on target labels by a release that did not record the scans. "
            "If any of them is now a validation scan (use=check), the measured accuracy is too "
            "high. To exclude that, pass --from a checkpoint that was trained without --labels."
        )


def check_resumable(saved_meta: Mapping[str, Any], meta: Mapping[str, Any], path: str) -> None:
    """Raise `PcdaError` if a checkpoint was trained with other settings or data.

    Args:
        saved_meta: The checkpoint's metadata.
        meta: The current run's metadata.
        path: The checkpoint's path, for the error message.
    """
    conflicts = find_resume_conflicts(saved_meta["config"], meta["config"])
    conflicts += [
        f"{DIGEST_DESCRIPTIONS[name]} are not the same"
        for name, digest in {"given": "", **saved_meta["data_digests"]}.items()
        if digest != meta["data_digests"][name]
    ]
    require(
        not conflicts,
        f"{path} belongs to a different run:{format_truncated_list(conflicts)}\n"
        "To resume that run, use the config.py in its work directory.",
    )
