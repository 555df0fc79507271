"""MMEngine's Runner, with reduced console output and only the hooks that the config lists."""

import logging
import uuid
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NoReturn

import mmengine.runner
import torch
from mmengine import Config, MMLogger
from mmengine.hooks import IterTimerHook, LoggerHook, RuntimeInfoHook
from mmengine.model import is_model_wrapper
from torch import nn

import pcda
from pcda.checkpoint.serialization import to_serializable
from pcda.checkpoint.work_dir import Metrics, WorkDir
from pcda.datasets import OrderedLoader
from pcda.errors import FROM_CFG_ERROR, PcdaError, wrap_errors
from pcda.registry import HOOKS, METRICS
from pcda.utils.allocator import retain_freed_memory
from pcda.utils.devices import get_default_device
from pcda.utils.logging import add_log_file, logger


def build_metric(cfg: Config, prefix: str) -> Any:
    """Build `cfg.metric`, with `prefix` prepended to the names of its results."""
    metric = METRICS.build(cfg.metric, default_args={"prefix": prefix})
    metric.collect_device = "gpu"  # This gathers through the process group; "cpu" uses files.
    return metric


class Runner(mmengine.runner.Runner):
    """Evaluates a model. Use it as a context manager, which closes its log file.

    Args:
        cfg: The complete config.
        model: The model.
        **runner_options: Further arguments of MMEngine's `Runner`.
    """

    log_name = "test.log"

    def __init__(self, cfg: Config, model: nn.Module, **runner_options: Any) -> None:
        retain_freed_memory()
        self.run_directory = WorkDir(cfg.work_dir)
        super().__init__(
            model=model,
            work_dir=str(self.run_directory.path),
            # The visualizer dumps the config. It cannot dump classes, and formatting is slow.
            cfg=Config(to_serializable(cfg.to_dict()), format_python_code=False),
            # `TrainLoop` derives each rank's seed from one that all ranks must share.
            randomness={**cfg.randomness, "diff_rank_seed": False},
            visualizer=cfg.get("visualizer"),
            log_processor=cfg.get("log_processor"),
            experiment_name=uuid.uuid4().hex,  # MMEngine caches loggers by this name.
            **runner_options,
        )
        self.cfg = deepcopy(cfg)
        if self.has_logger_hook and self.rank == 0:  # Show the LoggerHook's output on the console.
            self.logger.handlers[0].setLevel(logging.INFO)
            self.logger.handlers[0].addFilter(lambda record: "Exp name" not in str(record.msg))

    @classmethod
    def from_cfg(cls, cfg: Config) -> NoReturn:
        raise PcdaError(FROM_CFG_ERROR)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.visualizer.close()
        for handler in self.logger.handlers[1:]:
            logger.removeHandler(handler)
            self.logger.removeHandler(handler)
            with suppress(OSError):  # A full disk is already reported by the run's exception.
                handler.close()

    @property
    def network(self) -> Any:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def has_logger_hook(self) -> bool:
        return any(isinstance(hook, LoggerHook) for hook in self.hooks)

    def build_log_processor(self, log_processor: Any) -> Any:
        with wrap_errors("log_processor"):
            return super().build_log_processor(log_processor)

    def build_logger(self, log_level: int | str = "INFO", *_: Any, **__: Any) -> MMLogger:
        """Build a logger that writes MMEngine's messages below WARNING to the log file only."""
        mm_logger = super().build_logger(log_level, str(self.run_directory.path / self.log_name))
        console, *file_handlers = mm_logger.handlers
        console.setLevel(max(console.level, logging.WARNING))
        for handler in file_handlers:
            add_log_file(handler)
        return mm_logger

    def _log_env(self, env_cfg: Any) -> None:
        """Log the versions and the device. MMEngine's full report takes a second to collect."""
        self.logger.info(
            f"pcda {pcda.__version__}, torch {torch.__version__}, {get_default_device()}"
        )

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        return model.to(get_default_device())

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        """Register only the hooks in the config.

        MMEngine's default hooks synchronize the device at every step, and write checkpoints that
        cannot be loaded with `weights_only=True`.
        """
        for config in [*(default_hooks or {}).values(), *(custom_hooks or [])]:
            if config is not None:
                options = dict(config)
                priority = options.pop("priority", None)
                self.register_hook(HOOKS.build(options), priority)
        if self.has_logger_hook:  # LoggerHook prints the values that these two hooks collect.
            for name, hook_type in (
                ("PublishLosses", RuntimeInfoHook),
                ("IterTimerHook", IterTimerHook),
            ):
                if not any(isinstance(hook, hook_type) for hook in self.hooks):
                    self.register_hook(HOOKS.build({"type": name}))

    def dump_config(self) -> None:
        """Do nothing: config.py is written only after the resume checks have passed."""

    def evaluate_splits(self, loaders: Mapping[str, OrderedLoader]) -> Metrics:
        """Compute the config's metric on each split, and send the results to the visualizer.

        Args:
            loaders: A loader for each split name.

        Returns:
            The metrics of each split, rounded to four decimals.
        """
        metrics, step = {}, self.get_final_step()
        for name, loader in loaders.items():
            self._test_loop = mmengine.runner.TestLoop(self, loader, [build_metric(self.cfg, name)])
            scores = self._test_loop.run()
            self.visualizer.add_scalars({f"final/{key}": scores[key] for key in scores}, step)
            metrics[name] = {key.split("/")[1]: round(value, 4) for key, value in scores.items()}
        return metrics

    def get_final_step(self) -> int:
        """Return the x-axis value at which the final metrics are logged."""
        return 0
