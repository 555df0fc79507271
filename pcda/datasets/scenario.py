"""The config's `data`: a source and a target domain, and how they are preprocessed and split."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pcda.batch import DomainRole
from pcda.channels import Channels
from pcda.clouds import OOD_LABEL
from pcda.datasets.arrays import Arrays
from pcda.datasets.benchmarks import Benchmark
from pcda.datasets.cache import DatasetCache, load_or_build_cache
from pcda.datasets.cache_writer import UnusableFilesError
from pcda.datasets.class_matching import assign_classes
from pcda.datasets.dataset import PointCloudDataset
from pcda.datasets.domain import Domain
from pcda.datasets.folders import ClassFolder
from pcda.datasets.splits import ValidationRule, split_train_val
from pcda.errors import format_suggestion, require
from pcda.geometry.axes import Axis
from pcda.geometry.units import METERS_PER_UNIT, Unit, uses_metric_size
from pcda.preprocessing.normalization import PreprocessingMode
from pcda.registry import DATASETS, resolve_type

MAX_SIZE_RATIO = 50  # A larger ratio between the domains' median sizes indicates a wrong unit.


def _resolve_path(path: str) -> str:
    return str(Path(path).expanduser().resolve())


@dataclass
class Scenario:
    """Locates, loads and splits a source and a target domain.

    Args:
        folder: The `DATASETS` config of a domain that is specified by its directory.
        num_points: The number of points per cloud in a batch.
        stored_points: The number of points per cloud in the cache, at least `num_points`.
        source: The source's directory, or a name in `domains`.
        target: The target's directory, or a name in `domains`.
        root: The directory that the paths in `domains` are relative to.
        domains: The `DATASETS` config of each benchmark domain.
        source_up: The source's up axis.
        target_up: The target's up axis, or "any" for arbitrary orientation.
        source_unit: The length unit of the source's files, unless a file declares another.
        target_unit: The same for the target. Size is used if both units are set.
        source_columns: Names for the columns of the source's tables and arrays.
        target_columns: Names for the columns of the target's tables and arrays.
        single_objects: Whether each target file is known to be one object, rather than a scene.
        target_folder: Options that override `folder` for the target.
        channels: The per-point input channels in addition to the coordinates.
        preparation: The preprocessing mode.
        validation: How a validation split is held out. The default is "by_position" for a
            benchmark domain, and otherwise "by_class".
        validate_every: With "by_class", one in this many clouds is held out.
        labels: The path of a label table for the target.
        labels_from: The domain whose labels supervise training. "target" gives the oracle.
        score_on: The preferred target split for evaluation.
        source_free: Whether a checkpoint is adapted to the target without any source.
    """

    folder: Mapping[str, Any]
    num_points: int
    stored_points: int
    source: str | None = None
    target: str | None = None
    root: str = "data"
    domains: Mapping[str, Any] = field(default_factory=dict)
    source_up: Axis | None = None
    target_up: Axis | None = None
    source_unit: Unit | None = None
    target_unit: Unit | None = None
    source_columns: str | Sequence[str] | None = None
    target_columns: str | Sequence[str] | None = None
    target_folder: Mapping[str, Any] = field(default_factory=dict)
    channels: Sequence[str | Mapping[str, Any]] = ()
    preparation: PreprocessingMode = "robust"
    validation: ValidationRule | None = None
    validate_every: int = 5
    labels: str | None = None
    labels_from: DomainRole = "source"
    score_on: Literal["train", "test"] = "test"
    single_objects: bool = False
    source_free: bool = False

    def __post_init__(self) -> None:
        require(self.num_points >= 2, f"num_points must be at least 2, not {self.num_points}.")
        require(
            self.validate_every >= 2,
            f"validate_every must be at least 2, not {self.validate_every}.",
        )
        require(self.source_up != "any", "source_up cannot be 'any'. Only target_up can.")
        self.stored_points = max(self.stored_points, self.num_points)
        self.input_channels = Channels(self.channels)
        self.in_memory_domains: dict[DomainRole, Domain] = {}
        self.benchmark = Benchmark(self.domains, self.root)
        self.open_caches: list[DatasetCache] = []

    def close(self) -> None:
        """Close the caches of all loaded datasets. Windows cannot replace an open file."""
        while self.open_caches:
            self.open_caches.pop().close()

    @property
    def roles(self) -> tuple[DomainRole, ...]:
        """The domains that training reads."""
        return ("target",) if self.source_free else ("source", "target")

    @property
    def uses_metric_size(self) -> bool:
        """Whether batches include each object's size in meters."""
        return uses_metric_size(vars(self))

    def set_in_memory_domain(self, role: DomainRole, domain: Domain | None) -> None:
        """Replace the domain of `role` with an in-memory `domain`. None has no effect."""
        if domain is None:
            return
        require(
            isinstance(domain, Domain),
            f"{role} must be Arrays(points, labels), not {type(domain).__name__}.",
        )
        require(
            list(domain.channels) == self.input_channels.fields,
            f"The {role} has the channels {list(domain.channels)}, "
            f"but data.channels reads {self.input_channels.fields}.",
        )
        self.in_memory_domains[role] = copy(domain)
        self.in_memory_domains[role].up = getattr(self, f"{role}_up") or domain.up
        setattr(self, role, str(domain.path))

    def build_domain(self, role: DomainRole) -> Domain:
        """Build the domain of `role`, without reading its files."""
        if role in self.in_memory_domains:
            return self.in_memory_domains[role]
        name = getattr(self, role)
        require(name, f"data.{role} is not set: give --{role} a directory.")
        options = {
            "up": getattr(self, f"{role}_up"),
            "channels": self.input_channels.fields,
            "columns": getattr(self, f"{role}_columns"),
        }
        overrides = {key: value for key, value in options.items() if value}
        if role == "target":
            overrides.update(self.target_folder)
        if name not in self.domains:
            path = Path(name).expanduser()
            hint = f" or a domain. {format_suggestion(name, self.domains)}" if self.domains else "."
            require(path.is_dir(), f"The {role} {name!r} is not a directory{hint}")
            overrides["path"] = str(path)
        if benchmark_name := self.benchmark.find_domain_name(name):
            return self.benchmark.build_domain(benchmark_name, **overrides)
        if role == "source" and resolve_type(DATASETS, self.folder) is ClassFolder:
            overrides["class_per_file"] = True
        return DATASETS.build({**self.folder, **overrides})

    def resolve_paths(self) -> dict[str, str | None]:
        """Return the options that are paths, made absolute. An in-memory domain becomes None."""
        paths: dict[str, str | None] = {"root": _resolve_path(self.root)}
        for role in ("source", "target"):
            name = getattr(self, role)
            if role in self.in_memory_domains:
                paths[role] = None
            elif name and name not in self.domains:
                paths[role] = _resolve_path(name)
            else:
                paths[role] = name
        if self.labels:
            paths["labels"] = _resolve_path(self.labels)
        return paths

    def is_available(self, role: DomainRole) -> bool:
        """Return whether the domain of `role` can be read without a download."""
        name = getattr(self, role)
        if role in self.in_memory_domains:
            return True
        if name in self.domains:
            return not self.benchmark.needs_download(name)
        return bool(name) and Path(name).expanduser().is_dir()

    def load_dataset(
        self, role: DomainRole, classes: Sequence[str] | None = None
    ) -> PointCloudDataset:
        """Load all splits of a domain, downloading and caching it if necessary.

        Args:
            role: "source" or "target".
            classes: The names that labels index. The default is the sorted names in the domain's
                training and validation splits.

        Returns:
            The dataset.
        """
        domain = self.build_domain(role)
        if not self.is_available(role):
            self.benchmark.download_archive(getattr(self, role))
        cache = load_or_build_cache(
            domain, self.stored_points, self.preparation, self.input_channels
        )
        self.open_caches.append(cache)
        if stated_unit := getattr(self, f"{role}_unit"):
            cache = cache.convert_unit(METERS_PER_UNIT[stated_unit])
        rows = np.arange(len(cache.entries))
        names = PointCloudDataset(cache, rows).select_splits("train", "val").get_label_names()
        unit = METERS_PER_UNIT[stated_unit] if self.uses_metric_size else None
        sorted_names = sorted(names, key=int if domain.has_parts else str)
        dataset = PointCloudDataset(cache, rows, sorted_names, unit)
        return dataset if classes is None else assign_classes(dataset, classes, domain, role)

    def load_datasets(
        self, roles: Sequence[DomainRole] = ("source", "target")
    ) -> dict[DomainRole, PointCloudDataset]:
        """Load the domain of each of `roles`. One error lists the invalid files of all of them."""
        datasets, errors = {}, []
        for role in roles:
            try:
                datasets[role] = self.load_dataset(role)
            except UnusableFilesError as error:
                errors.append(str(error))
        require(not errors, "\n".join(dict.fromkeys(errors)))
        if self.uses_metric_size and len(datasets) == 2:
            self._check_units(datasets["source"], datasets["target"])
        return datasets

    def split_train_val(
        self, role: DomainRole, dataset: PointCloudDataset
    ) -> tuple[PointCloudDataset, PointCloudDataset]:
        """Return the training and validation splits of `role`'s `dataset`, without OOD clouds."""
        is_benchmark = self.benchmark.find_domain_name(getattr(self, role))
        rule = self.validation or ("by_position" if is_benchmark else "by_class")
        in_distribution = dataset.select_subset(dataset.get_class_indices() != OOD_LABEL)
        return split_train_val(in_distribution, role, rule, self.validate_every)

    def check_layout(
        self, datasets: Mapping[DomainRole, PointCloudDataset]
    ) -> dict[DomainRole, PointCloudDataset]:
        """Validate the splits and classes for training.

        Args:
            datasets: The result of `load_datasets`.

        Returns:
            The same datasets, with the target's labels indexing the source's classes.
        """
        datasets = dict(datasets)
        if "source" in datasets:
            classes = datasets["source"].classes
            self.split_train_val("source", datasets["source"])
            require(len(classes) > 1, f"The source needs two classes or more, but has {classes}.")
            if "target" in datasets:
                domain = self.build_domain("target")
                datasets["target"] = assign_classes(datasets["target"], classes, domain, "target")
        if "target" in datasets:
            if self.labels_from == "target":
                self.split_train_val("target", datasets["target"])
                require(
                    not self.labels,
                    "--labels cannot be used with data.labels_from='target', which trains on all "
                    "target labels.",
                )
            require(
                len(datasets["target"].select_splits("train")),
                f"The target has no training clouds to adapt to: {self.target} contains only val "
                "or test splits.",
            )
        return datasets

    def check_task(
        self, is_segmentation: bool, roles: Sequence[DomainRole] = ("source", "target")
    ) -> None:
        """Raise `PcdaError` if the label type of any of `roles` does not match the model's task."""
        for role in roles:
            domain = self.build_domain(role)
            if isinstance(domain, Arrays) and not domain.has_labels():
                domain.has_parts = is_segmentation
            require(
                domain.has_parts == is_segmentation,
                f"model.head predicts one label per {'point' if is_segmentation else 'cloud'}, but "
                f"the {role} is read with {'class' if is_segmentation else 'part'} labels.",
            )

    def _check_units(self, source: PointCloudDataset, target: PointCloudDataset) -> None:
        source_size, target_size = (
            2 * float(np.median(dataset.get_metric_radii())) for dataset in (source, target)
        )
        require(
            max(source_size, target_size) < MAX_SIZE_RATIO * min(source_size, target_size),
            f"With the units {self.source_unit} and {self.target_unit}, the median object diameter "
            f"is {source_size:.3g} m in the source and {target_size:.3g} m in the target. Check "
            "--source-unit and --target-unit, or omit both if the files are not to scale.",
        )
