"""Training of a config, from loading the data to writing the report."""

import secrets
from collections.abc import Collection, Mapping
from contextlib import closing
from copy import deepcopy
from pathlib import Path

from mmengine import Config
from mmengine.dist import barrier, broadcast_object_list
from mmengine.runner import set_random_seed

from pcda import ops
from pcda.apis.data_checks import (
    build_reference,
    check_target,
    check_target_against_source,
    extend_reference,
)
from pcda.checkpoint.saved_run import SavedRun, build_model
from pcda.checkpoint.serialization import read_checkpoint
from pcda.checkpoint.work_dir import Metrics, WorkDir
from pcda.config.defaults import allows_automatic_so3, apply_so3_overrides
from pcda.config.inheritance import (
    inherit_data_options,
    inherit_network_options,
    reconcile_network_inputs,
)
from pcda.config.validation import check_config, is_source_free
from pcda.datasets import Domain, OrderedLoader, Scenario, TrainLoader
from pcda.datasets.orientation import has_arbitrary_orientation
from pcda.datasets.training_data import TrainingData, load_training_data
from pcda.engine import Trainer
from pcda.engine.class_confusion import describe_confused_classes
from pcda.engine.distributed import join_process_group
from pcda.engine.scoring import (
    build_ordered_loader,
    build_source_loaders,
    build_source_notes,
    check_metric,
    exclude_labeled_scans,
    log_summary,
    record_scores,
)
from pcda.errors import PcdaError, require
from pcda.geometry.units import uses_metric_size
from pcda.inference.reference import InputReference
from pcda.ops.products import CPU_SUPPORTS_BF16
from pcda.registry import call_with_options
from pcda.utils.devices import format_unused_gpu_warning, get_default_device
from pcda.utils.logging import print_log, print_warning, reset_warnings


def train(cfg: Config, source: Domain | None = None, target: Domain | None = None) -> Metrics:
    """Train a config, and write its checkpoints, metrics and report to `cfg.work_dir`.

    Args:
        cfg: The config, which is not modified. A source-free config needs `load_from`.
        source: `Arrays` that replace the config's source.
        target: `Arrays` that replace the config's target.

    Returns:
        The metrics of best.pth for each split in percent, as in metrics.json.
    """
    reset_warnings()
    cfg = deepcopy(cfg)
    check_config(cfg)
    domains = {"source": source, "target": target}
    in_memory_roles = [role for role, domain in domains.items() if domain is not None]
    if is_source_free(cfg):
        _check_source_free(cfg, has_source=bool(cfg.data.get("source")) or source is not None)
    inherited_options = _inherit_from_checkpoint(cfg, in_memory_roles)
    scenario = call_with_options(Scenario, cfg.data, "data")
    scenario.set_in_memory_domain("source", source)
    scenario.set_in_memory_domain("target", target)
    with join_process_group(), ops.using(cfg.get("backend", "auto")), closing(scenario):
        return _run_training(cfg, scenario, inherited_options)


def _find_initial_checkpoint(cfg: Config) -> str | Path | None:
    """Return the checkpoint of `load_from`, or last.pth if a run that had one is resumed."""
    path = cfg.get("load_from")
    if path and cfg.get("resume") and cfg.get("work_dir") and WorkDir(cfg.work_dir).last.exists():
        return WorkDir(cfg.work_dir).last
    return path


def _read_adapted_run(cfg: Config) -> SavedRun:
    path = _find_initial_checkpoint(cfg)
    if not path:
        raise PcdaError(
            "A source-free config adapts a trained model: pass its checkpoint to --from."
        )
    return SavedRun.read(path)


def _check_source_free(cfg: Config, has_source: bool) -> None:
    require(
        not has_source and cfg.data.get("labels_from") != "target",
        "This config is source-free (data.source_free=True), so it takes neither --source nor "
        "data.labels_from='target'.",
    )
    _read_adapted_run(cfg).load_model()  # This reports a component that is not registered.


def _inherit_from_checkpoint(cfg: Config, in_memory_roles: Collection[str]) -> Collection[str]:
    """Keep the data format of `cfg.load_from`, and return the names of the inherited options."""
    path = _find_initial_checkpoint(cfg)
    if not path or not Path(path).is_file():
        return ()
    saved_config = read_checkpoint(path)["meta"]["config"]
    if is_source_free(cfg):
        inherit_network_options(cfg, saved_config)
    inherited = inherit_data_options(cfg, saved_config["data"], in_memory_roles)
    if is_source_free(cfg):
        reconcile_network_inputs(cfg, saved_config["data"])
    if inherited:
        settings = ", ".join(f"data.{name}={value}" for name, value in inherited.items())
        print_log(f"Keeping {settings} from {path}.")
    return inherited


def _check_target(
    cfg: Config, scenario: Scenario, data: TrainingData, inherited_options: Collection[str]
) -> None:
    """Check defaults against the source, and inherited options against the checkpoint's data."""
    is_upright = cfg.data.get("target_up") != "any"
    if scenario.source_free and not scenario.target_up:  # The default axis is assumed too.
        inherited_options = [*inherited_options, "target_up"]
    if inherited_options or scenario.source_free:
        run = SavedRun.read(cfg.load_from)
        if uses_metric_size(run.config["data"]) == scenario.uses_metric_size:
            reference, name = InputReference.from_run(run), f"the training data of {run.path}"
            check_target(scenario, data.target_train, reference, inherited_options, name)
    if not scenario.source_free:
        check_target_against_source(scenario, data.source_train, data.target_train, is_upright)


def _run_training(cfg: Config, scenario: Scenario, inherited_options: Collection[str]) -> Metrics:
    cfg.data = {**cfg.data, **scenario.resolve_paths(), "preparation": scenario.preparation}
    cfg.work_dir = str(cfg.get("work_dir") or _get_default_work_dir(cfg, scenario))
    work_directory = WorkDir(cfg.work_dir)
    resume, overwrite = bool(cfg.get("resume")), bool(cfg.get("overwrite"))
    work_directory.check_available(resume, overwrite)
    _check_before_loading_data(cfg, scenario)
    if cfg.randomness.seed is None:
        cfg.randomness.seed = _select_seed(work_directory, resume)

    adapted_run = _read_adapted_run(cfg) if scenario.source_free else None
    data = load_training_data(scenario, adapted_run.classes if adapted_run else None)
    _resolve_up_axis(cfg, scenario, data)
    if not (resume and work_directory.last.exists()):
        _check_target(cfg, scenario, data, inherited_options)
    train_loader = _build_train_loader(cfg, scenario, data)
    set_random_seed(cfg.randomness.seed)
    model = build_model(cfg, len(data.labeled.classes))
    require(
        model.objectives or not train_loader.given,
        "This config has no objective that could train on --labels. Use another config, or set "
        "`use` to check in every row.",
    )
    loaders = build_source_loaders(cfg, data.source_val, train_loader.simulator)
    for name, dataset in data.target_evaluation_splits.items():
        loaders[name] = build_ordered_loader(cfg, dataset)
    val_loader = loaders[f"{scenario.labels_from}_val"]
    if adapted_run:
        del loaders["source_val"]
    target_up = cfg.data.get("target_up") or scenario.build_domain("target").up
    reference = _build_input_reference(scenario, data, adapted_run, target_up != "any")
    with work_directory.acquire_lock():
        # Another run may have finished while the data was being preprocessed.
        work_directory.check_available(resume, overwrite)
        with Trainer(cfg, model, train_loader, val_loader, target_up, data.given) as trainer:
            trainer.meta["input_reference"] = reference.get_state()
            if adapted_run and adapted_run.registration:
                trainer.inherited_entries["registration"] = adapted_run.registration
            _log_training_setup(trainer, scenario)
            trainer.train()
            barrier()
            trainer.load_best_checkpoint()
            print_log(f"best.pth is from epoch {trainer.best_epoch}.")
            return _write_results(trainer, loaders, _format_domain_pair(scenario, " to "))


def _build_input_reference(
    scenario: Scenario, data: TrainingData, adapted_run: SavedRun | None, is_upright: bool
) -> InputReference:
    if adapted_run is None:
        return build_reference(scenario, [data.source_train, data.target_train], is_upright)
    saved_reference = InputReference.from_run(adapted_run)
    return extend_reference(scenario, saved_reference, data.target_train, is_upright)


def _select_seed(work_directory: WorkDir, resume: bool) -> int:
    """Return the seed of the run to resume, or else a random one that all processes share."""
    if resume and work_directory.last.exists():
        return read_checkpoint(work_directory.last)["meta"]["config"]["randomness"]["seed"]
    seeds = [secrets.randbits(32)]  # An earlier run may have seeded the global generators.
    broadcast_object_list(seeds)
    return seeds[0]


def _format_domain_pair(scenario: Scenario, separator: str) -> str:
    paths = [getattr(scenario, role) for role in scenario.roles]
    return separator.join(Path(str(path)).resolve().name for path in paths)


def _get_default_work_dir(cfg: Config, scenario: Scenario) -> str:
    """Return a path that is specific to the config, the domain pair and the seed."""
    config_path = Path(cfg.filename or "config").resolve()
    run_name = f"{_format_domain_pair(scenario, '_to_')}_seed{cfg.randomness.seed}"
    return f"work_dirs/{config_path.parent.name}_{config_path.stem}/{run_name}"


def _check_before_loading_data(cfg: Config, scenario: Scenario) -> None:
    """Report config errors before any download or preprocessing starts."""
    model = build_model(cfg, num_classes=2)
    require(
        model.objectives or scenario.source_free,
        "Every entry of model.objectives is None. Enable at least one.",
    )
    check_metric(cfg, model.is_segmentation)
    scenario.check_task(model.is_segmentation, scenario.roles)
    if cfg.get("load_from") and not cfg.get("resume"):
        read_checkpoint(cfg.load_from)
    if scenario.labels:
        require(Path(cfg.data.labels).is_file(), f"There is no label table at {scenario.labels}.")
    if gpu_warning := format_unused_gpu_warning():
        print_warning(gpu_warning)
    if model.amp and get_default_device().type == "cpu" and not CPU_SUPPORTS_BF16:
        print_warning(
            "This CPU has no bfloat16 instructions, so --amp has no effect. "
            "Omit it, or train on a GPU."
        )
    has_one_unit = bool(scenario.source_unit) != bool(scenario.target_unit)
    if has_one_unit and not scenario.source_free:
        print_warning(
            "Object size is not used, because only one unit is set. "
            "To use it, pass both --source-unit and --target-unit."
        )


def _resolve_up_axis(cfg: Config, scenario: Scenario, data: TrainingData) -> None:
    """Apply the SO(3) overrides if arbitrary orientation is requested or detected."""
    if scenario.target_up == "any":
        apply_so3_overrides(cfg)
    if scenario.target_up or scenario.domains or scenario.source_free:
        return
    if not has_arbitrary_orientation(data.target_train, data.source_train):
        return
    finding = "The target's objects have arbitrary orientation: no up axis was detected."
    if allows_automatic_so3(cfg):
        print_log(
            f"{finding} Training as with --target-up any. To prevent that, pass --target-up z."
        )
        apply_so3_overrides(cfg)
    else:
        print_warning(
            f"{finding} This config trains for upright objects, unless you give --target-up any."
        )


def _build_train_loader(cfg: Config, scenario: Scenario, data: TrainingData) -> TrainLoader:
    runtime_options = {
        "source": data.labeled,
        "target": data.unlabeled,
        "num_points": scenario.num_points,
        "device": get_default_device(),
        "given": data.given.train if data.given else None,
    }
    options = {**cfg.train_dataloader, **runtime_options}
    return call_with_options(TrainLoader, options, "train_dataloader")


def _log_training_setup(trainer: Trainer, scenario: Scenario) -> None:
    loader, val_loader = trainer.train_dataloader, trainer.val_dataloader
    label_kind = "parts" if trainer.network.is_segmentation else "classes"
    val_kind = "simulated scans" if val_loader.simulator else f"{scenario.labels_from} clouds"
    validation = f"Validating on {len(val_loader.dataset):,} {val_kind}."
    print_log(
        f"Training on {loader.device}: {len(loader.dataset or loader.given or ()):,} labelled and "
        f"{len(loader.target):,} unlabelled clouds, {len(loader.dataset.classes)} {label_kind}, "
        f"{trainer.max_epochs} epochs of {len(loader)} steps. "
        f"{validation if val_loader.dataset else 'The last epoch is kept.'}"
    )


def _write_results(trainer: Trainer, loaders: Mapping[str, OrderedLoader], title: str) -> Metrics:
    loaders = exclude_labeled_scans(trainer.cfg, loaders, trainer.meta["labeled_scan_hashes"])
    metrics = record_scores(trainer, loaders, trainer.meta["label_counts"])
    notes = build_source_notes(loaders)
    if "source_val" in loaders:
        notes += describe_confused_classes(trainer, loaders["source_val"])
    if trainer.cfg.get("report", True):
        from pcda.visualization.report import write_report  # matplotlib is slow to import.

        write_report(trainer, title, metrics, loaders, notes)
    log_summary(trainer, metrics, loaders, notes)
    return metrics
