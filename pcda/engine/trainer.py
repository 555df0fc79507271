"""The runner for training: it starts, saves and resumes a run."""

from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import EMAHook
from torch import nn

from pcda.checkpoint.serialization import (
    Checkpoint,
    load_weights,
    read_checkpoint,
    select_network_weights,
    to_serializable,
    write_checkpoint,
)
from pcda.checkpoint.warm_start import apply_warm_start
from pcda.config.validation import is_source_free
from pcda.datasets import OrderedLoader, TrainLoader
from pcda.datasets.given_labels import GivenLabels
from pcda.engine.compiling import compile_steps
from pcda.engine.distributed import PhasedDataParallel
from pcda.engine.loop import TrainLoop
from pcda.engine.optimizers import PerPhaseOptimWrapper  # noqa: F401  (the import registers it)
from pcda.engine.run_metadata import build_run_metadata, check_resumable, inherit_labeled_scans
from pcda.engine.runner import Runner, build_metric
from pcda.engine.schedulers import InverseDecayLR  # noqa: F401  (the import registers it)
from pcda.errors import format_truncated_list, require, wrap_errors
from pcda.registry import call_with_options
from pcda.utils.devices import get_default_device
from pcda.utils.logging import print_log


class Trainer(Runner):
    """Trains a model with the hooks of its config. Use it as a context manager.

    Args:
        cfg: The resolved config.
        model: The model with its objectives.
        loader: The training loader.
        val_loader: The loader of the validation split, which selects best.pth. If it is empty,
            validation yields no metrics.
        target_up: The target's up axis, or "any".
        given_labels: The target labels of `--labels`, if any.
    """

    log_name = "train.log"

    def __init__(
        self,
        cfg: Config,
        model: nn.Module,
        loader: TrainLoader,
        val_loader: OrderedLoader,
        target_up: str,
        given_labels: GivenLabels | None = None,
    ) -> None:
        super().__init__(
            cfg,
            model,
            train_dataloader=loader,
            train_cfg=cfg.train_cfg,
            val_dataloader=val_loader,
            val_cfg={},
            val_evaluator=[build_metric(cfg, "val")] if val_loader.dataset else [],
            optim_wrapper=cfg.optim_wrapper,
            param_scheduler=cfg.param_scheduler,
            default_hooks=cfg.default_hooks,
            custom_hooks=cfg.get("custom_hooks"),
            resume=bool(cfg.get("resume")),  # MMEngine's hooks read it to restore their state.
        )
        compile_steps(self.network, cfg.get("compile"))
        self.given_labels = given_labels
        self.is_overwrite_pending = False
        self.inherited_entries: Checkpoint = {}  # These are copied to every checkpoint.
        self.best_epoch = 0  # The one-based epoch of best.pth.
        self.meta = build_run_metadata(cfg, loader, val_loader.dataset, target_up, given_labels)

    def __exit__(self, error: object = None, *_: object) -> None:
        self.train_dataloader.close()
        if error is None:
            super().call_hook("after_run")
        super().__exit__()

    def call_hook(self, fn_name: str, **options: Any) -> None:
        """Defer `after_run` to `__exit__`, so that loggers stay open for the final metrics."""
        if fn_name != "after_run":
            super().call_hook(fn_name, **options)

    def get_final_step(self) -> int:
        return self.iter if self.has_logger_hook else self.epoch

    def _maybe_compile(self, target: str) -> None:
        """Do nothing: MMEngine would compile `train_step`, including the optimizer step."""

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        model = super().wrap_model(model_wrapper_cfg, model)
        return PhasedDataParallel(model) if self.world_size > 1 else model

    def build_train_loop(self, loop: Any) -> TrainLoop:
        if isinstance(loop, TrainLoop):
            return loop
        options = {**loop, "runner": self, "dataloader": self._train_dataloader}
        return call_with_options(TrainLoop, options, "train_cfg")

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        require(
            optim_wrapper.get("type") != "AmpOptimWrapper",
            "optim_wrapper.type='AmpOptimWrapper' is not supported. Use --amp, which also runs on "
            "a CPU.",
        )
        accumulation_steps = optim_wrapper.get("accumulative_counts", 1)
        phase_count = len(self.network.phases)
        require(
            accumulation_steps == 1 or phase_count == 1,
            f"optim_wrapper.accumulative_counts must be 1, not {accumulation_steps}, because it "
            f"would mix the gradients of this method's {phase_count} phases.",
        )
        with wrap_errors("optim_wrapper"):
            return super().build_optim_wrapper(optim_wrapper)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        with wrap_errors("param_scheduler"):
            return super().build_param_scheduler(scheduler)

    def build_checkpoint(self, resumable: bool) -> Checkpoint:
        """Return a serializable copy of the current state, including the entries of the hooks.

        Args:
            resumable: Whether to include the optimizer and scheduler states.
        """
        epoch = self.iter // len(self.train_dataloader)
        checkpoint = {
            **self.inherited_entries,
            "meta": {**self.meta, "epoch": epoch},
            "state_dict": self.network.state_dict(),
        }
        if self.train_loop.is_validation_epoch(epoch):  # Calibration is fitted at validation.
            checkpoint["calibration"] = self.network.calibration.get_state()
        if resumable:
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
            checkpoint["param_schedulers"] = [  # OneCycleLR's state contains a bound method.
                {key: value for key, value in scheduler.state_dict().items() if not callable(value)}
                for scheduler in self.param_schedulers or []
            ]
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return to_serializable(checkpoint)

    def save_checkpoint(
        self, out_dir: str, filename: str, *_: Any, save_optimizer: bool = True, **__: Any
    ) -> None:
        if is_main_process():
            write_checkpoint(Path(out_dir, filename), self.build_checkpoint(save_optimizer))

    def load_best_checkpoint(self) -> None:
        """Load the weights and the calibration of best.pth for the final evaluation."""
        # best.pth already contains the EMA weights of its epoch.
        self._hooks = [hook for hook in self.hooks if not isinstance(hook, EMAHook)]
        checkpoint = read_checkpoint(self.run_directory.best)
        load_weights(self.network, checkpoint["state_dict"], self.run_directory.best)
        self.network.calibration.load_state(checkpoint.get("calibration", {}), get_default_device())

    def load_checkpoint(self, filename: str, *_: Any, **__: Any) -> None:
        """Warm-start the model with the compatible layers of any method's checkpoint."""
        checkpoint, model_config = read_checkpoint(filename), self.meta["config"]["model"]
        inherit_labeled_scans(self.meta, checkpoint["meta"], self.given_labels, filename)
        if is_source_free(self.cfg):
            self._load_network(checkpoint, filename)
            return
        summary = apply_warm_start(
            self.network, model_config, self.meta["classes"], checkpoint, filename
        )
        print_log(f"Starting from {filename}, which initializes:{format_truncated_list(summary)}")

    def _load_network(self, checkpoint: Checkpoint, filename: str) -> None:
        """Load the entire network and its calibration, which no source could refit."""
        weights = self.network.state_dict()
        objective_weights = {key: weights[key] for key in weights if key.startswith("objectives.")}
        network_weights = select_network_weights(checkpoint["state_dict"])
        load_weights(self.network, network_weights | objective_weights, filename)
        self.network.calibration.load_state(checkpoint.get("calibration", {}), get_default_device())
        print_log(f"Adapting {filename} without a source.")

    def resume(self, filename: str, *_: Any, **__: Any) -> None:
        """Restore the complete training state from a last.pth of the same config and data."""
        checkpoint = read_checkpoint(filename)
        require(
            "optimizer" in checkpoint, f"{filename} has no optimizer state. Resume from last.pth."
        )
        check_resumable(checkpoint["meta"], self.meta, filename)
        inherit_labeled_scans(self.meta, checkpoint["meta"], None, filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_weights(self.network, checkpoint["state_dict"], filename)
        self.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        states = checkpoint["param_schedulers"]
        for scheduler, state in zip(self.param_schedulers or [], states, strict=True):
            scheduler.load_state_dict(state)
        epoch = checkpoint["meta"]["epoch"]
        self.train_loop.set_start_epoch(epoch)
        print_log(f"Resuming after epoch {epoch}.")

    def load_or_resume(self) -> None:
        """Resume or warm-start as the config specifies, and write the resolved config."""
        resume, load_from = self.cfg.get("resume"), self.cfg.get("load_from")
        if resume and self.run_directory.last.exists():
            self.resume(str(self.run_directory.last))
        elif resume and load_from and "optimizer" in read_checkpoint(load_from):
            self.resume(load_from)
        elif load_from:
            self.load_checkpoint(load_from)
        self.is_overwrite_pending = not resume and self.run_directory.has_results()
        barrier()
        if not self.is_overwrite_pending:
            self.run_directory.write_config(to_serializable(self.cfg.to_dict()))

    def replace_previous_run(self) -> None:
        """Complete `--overwrite`. The previous run's files remain until the first checkpoint."""
        if self.is_overwrite_pending:
            self.run_directory.remove_derived_files(include_best=not self.best_epoch)
            self.run_directory.write_config(to_serializable(self.cfg.to_dict()))
            self.is_overwrite_pending = False
