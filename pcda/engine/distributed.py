"""Multi-process training, as launched by torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from pcda.batch import Batch
from pcda.errors import require


@contextmanager
def join_process_group() -> Iterator[None]:
    """Initialize the process group for the `with` block, if torchrun started several processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    if gpu_count := torch.cuda.device_count():
        local_rank = int(os.environ["LOCAL_RANK"])
        require(
            local_rank < gpu_count,
            f"LOCAL_RANK is {local_rank}, but this machine has {gpu_count} GPU(s). "
            "Start at most one process per GPU.",
        )
        torch.cuda.set_device(local_rank)
    use_nccl = gpu_count and distributed.is_nccl_available()  # Windows builds have no NCCL.
    distributed.init_process_group("nccl" if use_nccl else "gloo")
    try:
        yield
        distributed.barrier()  # A process that exits early would break the other connections.
    finally:
        distributed.destroy_process_group()


class PhasedDataParallel(DistributedDataParallel):
    """Averages gradients across processes in every phase of a training step.

    MMEngine's wrapper cannot be used, because it bypasses the model's `train_step`.

    Args:
        model: The model to wrap.
    """

    def __init__(self, model: nn.Module) -> None:
        # Each phase leaves some parameters unused. The loop averages the buffers once an epoch.
        super().__init__(model, find_unused_parameters=True, broadcast_buffers=False)

    def train_step(self, batch: Batch, optim_wrapper: OptimWrapper) -> dict[str, Tensor]:
        return self.module.train_step(batch, optim_wrapper, forward=self)

    def val_step(self, clouds: Any) -> Any:
        return self.module.val_step(clouds)

    test_step = val_step


def average_running_stats(model: nn.Module) -> None:
    """Average the running statistics of `model` across processes, so that replicas are equal."""
    if distributed.is_initialized():
        state_dict = model.state_dict()
        for name, buffer in model.named_buffers():
            if buffer.is_floating_point() and name in state_dict:
                distributed.all_reduce(buffer)
                buffer /= distributed.get_world_size()
