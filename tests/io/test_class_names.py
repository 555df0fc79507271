"""Comparison of class names, and matching of target directories to source classes."""

from pathlib import Path

import pytest

from pcda.io.class_names import match_class_names, merge_class_spellings, normalize_class_name


@pytest.mark.parametrize("name", ["CAFÉ TABLE", " café_table ", "cafe\u0301\xa0 table"])
def test_key_ignores_case_whitespace_underscores_and_unicode_form(name):
    assert normalize_class_name(name) == normalize_class_name("Café table")
    assert normalize_class_name(name) != normalize_class_name("Cafe table")


@pytest.mark.parametrize(
    "expected",
    [
        {"2024-05-01": "", "2024-05-02": ""},
        {"site A": "", "unknown": "unknown"},
        {"CHAIR": "chair", "night stand": "Night_stand", "": ""},
        {"chairs": "chairs"},  # unmatched labels are unchanged, so that the caller rejects them
        {"chair": "chair", "sofa": "sofa"},
    ],
)
def test_directories_are_labels_only_if_one_is_similar_to_a_source_class(expected):
    assert match_class_names(expected, ["chair", "Night_stand"], Path("scans")) == expected


@pytest.mark.parametrize("name", ["Unknown", "UNKNOWN", " unknown", "_unknown"])
def test_any_spelling_of_unknown_is_the_ood_class(name):
    assert merge_class_spellings([name], Path("scans")) == {name: "unknown"}
    assert match_class_names([name], ["chair"], Path("scans")) == {name: "unknown"}


def test_unknown_maps_to_a_checkpoint_class_of_that_name():
    assert match_class_names(["unknown"], ["Unknown"], Path("scans")) == {"unknown": "Unknown"}
