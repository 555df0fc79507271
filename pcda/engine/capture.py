"""CUDA graph capture of a function whose inputs are static tensors."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

Result = TypeVar("Result")
SYNCHRONIZATION_WARNING = "called a synchronizing CUDA operation"


@contextmanager
def _use_sync_debug_mode(mode: str) -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphRecorder:
    """Warms up and captures functions on one side stream, as CUDA graphs require.

    The graphs share a memory pool, so a replay may overwrite the result of any other graph.
    """

    device_type = "cuda"

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def warm_up(self, function: Callable[[], Result]) -> tuple[Result, list[str]]:
        """Run a function eagerly, which compiles its kernels and allocates its lazy state.

        Args:
            function: The function that will be captured.

        Returns:
            Its result, and the source location of each device synchronization in it. A function
            that synchronizes cannot be captured.
        """
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always")
            with _use_sync_debug_mode("warn"), torch.cuda.stream(self._stream):
                result = function()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result, [
            f"{record.filename}:{record.lineno}"
            for record in records
            if SYNCHRONIZATION_WARNING in str(record.message)
        ]

    def capture(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Record the kernels that a function launches, without executing them.

        Args:
            function: A function that has been warmed up.

        Returns:
            A function that replays the kernels, and returns the same output tensors each time.
        """
        graph = torch.cuda.CUDAGraph()
        pool = self._graphs[0].pool() if self._graphs else None
        # A CUDA error would invalidate the capture, and leave the random number generator unusable.
        # So no finalizer may run, and a synchronization must raise before it reaches CUDA.
        with (
            _pause_garbage_collection(),
            torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
            _use_sync_debug_mode("error"),
        ):
            result = function()
        self._graphs.append(graph)

        def replay_graph() -> Result:
            graph.replay()
            return result

        return replay_graph

    def release_graphs(self) -> None:
        """Drop the graphs, so that their memory is freed together with their replay functions."""
        self._graphs.clear()
