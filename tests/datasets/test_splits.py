"""The validation split keeps every class and part in training."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcda.apis import Arrays, load_config
from pcda.datasets import Scenario
from pcda.datasets.catalog import is_catalog, is_catalog_directory
from pcda.registry import call_with_options


def split_labels(labels):
    scenario = Scenario({}, 6, 6)
    scenario.set_in_memory_domain(
        "source", Arrays([np.vstack([np.eye(3), -np.eye(3)])] * len(labels), labels)
    )
    return scenario.split_train_val("source", scenario.load_dataset("source"))


def count_classes(clouds):
    return Counter(clouds.cache.entries[row].label for row in clouds.rows)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5))
def test_one_fifth_of_each_class_is_held_out(sizes):
    sizes = dict(zip("abcdef", [8, *sizes], strict=False))
    train, val = split_labels([name for name, size in sizes.items() for _ in range(size)])
    assert count_classes(val) == {name: size // 5 for name, size in sizes.items() if size >= 5}
    assert count_classes(train) == {name: size - size // 5 for name, size in sizes.items()}


def test_only_the_source_is_validated_on_its_test_split(class_directories):
    directory = str(class_directories[1])  # It has 21 clouds in each of train and test.
    scenario = Scenario(
        dict(type="ClassFolder"), 32, 48, directory, directory, validation="source_test"
    )
    dataset = scenario.load_dataset("source")
    train, val = scenario.split_train_val("source", dataset)
    assert len(train.select_splits("train")) == len(val.select_splits("test")) == len(val) == 21
    train, val = scenario.split_train_val("target", dataset)
    assert (len(train), len(val.select_splits("train")), len(val)) == (18, 3, 3)


def test_small_source_has_a_validation_split():
    train, val = split_labels(list("aabbc"))
    assert count_classes(train) == dict(a=1, b=1, c=1) and count_classes(val) == dict(a=1, b=1)


@given(st.integers(0, 9))
def test_rare_part_stays_in_the_training_split(rare_index):
    train, val = split_labels(
        [[1, 1, 1, 2, 2, 7 if index == rare_index else 2] for index in range(10)]
    )
    assert train.get_label_names() == {"1", "2", "7"} and len(val)


def test_only_benchmark_domains_are_split_by_position(tmp_path):
    for directory in "PointDA_data/modelnet", "custom":
        for index, name in enumerate("aaaaaaaabb"):
            (tmp_path / directory / name).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / directory / name / f"{index}.npy", np.random.rand(9, 3))
    for source, expected in ("modelnet", dict(b=2)), (str(tmp_path / "custom"), dict(a=1)):
        options = {"data.root": str(tmp_path), "data.source": source}
        scenario = call_with_options(Scenario, load_config("glrv/dgcnn_pointda_m2s", options).data)
        assert (
            count_classes(scenario.split_train_val("source", scenario.load_dataset("source"))[1])
            == expected
        )


@pytest.mark.parametrize(
    "files",
    [
        "a.npy a.xyz b.npy c.npy",
        "a/a.npy a/a.xyz b/b.npy b/b.xyz c/c.npy c/c.xyz",
        "a/a.npy a/variant.npy b/b.npy c/c.npy",
    ],
)
def test_catalog_with_several_files_of_one_model_validates_on_every_class(files, tmp_path):
    for path in map(tmp_path.joinpath, files.split()):
        path.parent.mkdir(exist_ok=True)
        (np.save if path.suffix == ".npy" else np.savetxt)(path, np.random.rand(9, 3))
    scenario = Scenario({"type": "ClassFolder"}, 6, 6, source=str(tmp_path))
    train, val = scenario.split_train_val("source", scenario.load_dataset("source"))
    assert train.get_label_names() == val.get_label_names() == {"a", "b", "c"}
    assert is_catalog(train) and is_catalog_directory(tmp_path)
