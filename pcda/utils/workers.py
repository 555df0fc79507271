"""A pool of forked worker processes, which inherit the parent's memory at the time of the fork."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from pcda.errors import PcdaError

CAN_FORK = sys.platform == "linux"
MAX_WORKERS = 8


def get_default_worker_count(device: torch.device) -> int:
    """Return the default number of data loading workers for training.

    Args:
        device: The training device.

    Returns:
        The worker count. It is 0 on a CPU, where workers would compete with the network for cores.
    """
    if device.type != "cuda" or not CAN_FORK:
        return 0
    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(core_count - 1, 1), MAX_WORKERS)


class _TaskDataset(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __getitem__(self, task: Any) -> Any:
        try:
            return self.function(task)
        except PcdaError as error:
            return error  # if it were raised, DataLoader would add a traceback to its message


def _skip_collation(result: Any) -> Any:
    return result


class WorkerPool:
    """An iterable of `function(task)` for each task, in order, computed by worker processes.

    The processes persist between iterations, until the pool is garbage-collected.

    Args:
        function: The function to apply.
        tasks: The arguments of `function`. They are iterated again on each iteration of the pool.
        worker_count: The number of processes. With 0, `function` runs in the calling process.
    """

    def __init__(
        self, function: Callable[[Any], Any], tasks: Iterable[Any], worker_count: int
    ) -> None:
        self.loader = DataLoader(
            _TaskDataset(function),
            batch_size=None,
            sampler=tasks,
            num_workers=worker_count,
            collate_fn=_skip_collation,
            multiprocessing_context="fork" if worker_count else None,
            generator=torch.Generator(),  # leaves the global generator's state unchanged
            persistent_workers=bool(worker_count),
        )

    def __iter__(self) -> Iterator[Any]:
        for result in self.loader:
            if isinstance(result, PcdaError):
                raise result
            yield result
