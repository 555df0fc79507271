"""Mapping of a dataset's labels to the classes of a model."""

from collections.abc import Sequence
from dataclasses import replace

from pcda.clouds import OOD_CLASS_NAME
from pcda.datasets.dataset import PointCloudDataset
from pcda.datasets.domain import Domain
from pcda.datasets.folders import ClassFolder
from pcda.errors import PcdaError, format_suggestion
from pcda.io.class_names import match_class_names


def assign_classes(
    dataset: PointCloudDataset, classes: Sequence[str], domain: Domain, role: str
) -> PointCloudDataset:
    """Return `dataset` with labels that index `classes`.

    Args:
        dataset: The clouds of `domain`.
        classes: The model's class or part names.
        domain: The domain. Names of class directories may differ from `classes` in spelling.
        role: "source" or "target", for the error message.

    Raises:
        PcdaError: If a label is neither in `classes` nor the OOD class.
    """
    cache = dataset.cache
    if isinstance(domain, ClassFolder):
        mapping = match_class_names((entry.label for entry in cache.entries), classes, domain.path)
        entries = [replace(entry, label=mapping[entry.label]) for entry in cache.entries]
        cache = replace(cache, entries=entries)
    dataset = replace(dataset, cache=cache, classes=classes)
    unexpected_names = dataset.get_label_names() - {*classes, OOD_CLASS_NAME}
    if not unexpected_names:
        return dataset
    name = min(unexpected_names)
    label_kind, hint = "class", "Put unlabelled clouds outside the class directories."
    if domain.has_parts:
        label_kind, hint = "part", "Give unlabelled points a negative part number."
    raise PcdaError(
        f"The {role} {domain.path} has the {label_kind} {name!r}, which the model is not trained "
        f"on. {format_suggestion(name, classes)} {hint}"
    )
