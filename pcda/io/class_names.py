"""Comparison of class names, and mapping of directory names to classes."""

import difflib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pcda.clouds import OOD_CLASS_NAME
from pcda.utils.logging import print_log

MIN_NAME_SIMILARITY = 0.8  # difflib ratio above which a directory name is a misspelled class


def normalize_text(text: str) -> str:
    """Apply NFKC normalization and case folding to `text`, and collapse its whitespace."""
    normalized = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return " ".join(normalized.casefold().split())


def normalize_class_name(name: str) -> str:
    """Return the comparison key of a class name.

    Two names denote the same class if their keys are equal. The key ignores case, whitespace,
    underscores and the Unicode normalization form.

    Args:
        name: A class name, a directory name or a cell of the label table.

    Returns:
        The key, which is for comparison only and is never displayed.
    """
    return normalize_text(name.replace("_", " "))


def merge_class_spellings(labels: Sequence[str], directory: Path) -> dict[str, str]:
    """Map all spellings of a class to its most frequent spelling.

    Every spelling of `OOD_CLASS_NAME` maps to that constant.

    Args:
        labels: The label of each sample, with repetitions.
        directory: The dataset's root directory, for the log message.

    Returns:
        The class name for each distinct label.
    """
    spellings_by_key = defaultdict(list)
    for label, _ in Counter(sorted(labels)).most_common():
        spellings_by_key[normalize_class_name(label)].append(label)
    class_names = {}
    for key, spellings in spellings_by_key.items():
        name = OOD_CLASS_NAME if key == OOD_CLASS_NAME else spellings[0].strip()
        class_names.update(dict.fromkeys(spellings, name))
        if len(spellings) > 1:
            print_log(f"Reading {' and '.join(map(repr, spellings))} in {directory} as one class.")
    return class_names


def match_class_names(
    labels: Iterable[str], classes: Sequence[str], directory: Path
) -> dict[str, str]:
    """Map the directory labels of a target domain to the source's spelling of each class.

    If no label is similar to any class name, the subdirectories denote something else, such as
    dates or sites, and their samples are unlabeled.

    Args:
        labels: The label of each sample, with repetitions. An empty string means unlabeled.
        classes: The source's class names.
        directory: The target's root directory, for the log message.

    Returns:
        The new label for each distinct label: a member of `classes`, an empty string, or the
        unchanged label if it matches no class.
    """
    mapping = {label: label for label in labels}
    classes_by_key = {normalize_class_name(name): name for name in classes}
    keys = {label: normalize_class_name(label) for label in mapping if label}
    for label in [label for label, key in keys.items() if key == OOD_CLASS_NAME]:
        # A checkpoint of an earlier release may have a regular class named `Unknown`.
        mapping[label] = classes_by_key.get(keys.pop(label), OOD_CLASS_NAME)
    has_class_directories = any(
        difflib.get_close_matches(key, classes_by_key, cutoff=MIN_NAME_SIMILARITY)
        for key in keys.values()
    )
    if keys and not has_class_directories:
        print_log(
            f"The subdirectories of {directory}, such as {min(keys)!r}, match no class name, "
            "so its samples are unlabeled."
        )
    for label, key in keys.items():
        mapping[label] = classes_by_key.get(key, label) if has_class_directories else ""
    return mapping
