"""Counts the operations that a training step launches on a GPU, and its peak tensor memory.

It needs no GPU: the step runs on torch's `meta` device, with the portable backend. The optimizer
step is excluded.
"""

import weakref
from typing import Any

import torch
from tabulate import tabulate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pcda.apis import load_config
from pcda.batch import Batch
from pcda.checkpoint.saved_run import build_model

CONFIGS = [
    "recommended/wide_folder",
    "source_only/dgcnn_pointda_m2s",
    "glrv/dgcnn_pointda_m2s",
    "metasets/dgcnn_pointda_m2s",
    "metasets/dgcnn_sim2real_m11",
]
NON_LAUNCHING_OPERATIONS = ("empty", "_unsafe_view", "promote_types")


class OperationCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launch_count = self.peak_bytes = 0
        self.live_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = operation(*args, **(kwargs or {}))
        if not operation.is_view and not any(
            name in str(operation) for name in NON_LAUNCHING_OPERATIONS
        ):
            self.launch_count += 1
        self.live_storages |= {
            leaf.untyped_storage() for leaf in tree_leaves(results) if torch.is_tensor(leaf)
        }
        self.peak_bytes = max(
            self.peak_bytes, sum(storage.nbytes() for storage in self.live_storages)
        )
        return results


class BackwardOnlyWrapper:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model

    def update_params(self, loss: torch.Tensor) -> None:
        loss.backward()
        self.model.zero_grad()


def profile_step(config: str) -> OperationCounter:
    """Count one step of `config`, with half of the target pseudo-labelled so all phases run."""
    cfg = load_config(config)
    model, batch_size = build_model(cfg, 10).to("meta"), cfg.train_dataloader.batch_size
    source, target = (torch.empty(batch_size, model.num_points, 3, device="meta") for _ in range(2))
    labels = torch.empty(batch_size, dtype=torch.int64, device="meta")
    clouds = {"points": source, "labels": labels}
    batch = Batch(
        clouds, lambda: {"points": target}, labels, batch_size / 2, batch_size / 2, progress=0.5
    )
    with OperationCounter() as counter:
        model.train_step(batch, BackwardOnlyWrapper(model))
    return counter


if __name__ == "__main__":
    counters = {config: profile_step(config) for config in CONFIGS}
    rows = [
        [config, counter.launch_count, counter.peak_bytes / 2**30]
        for config, counter in counters.items()
    ]
    print(tabulate(rows, ["Config", "Operations", "GiB"], "github", floatfmt=".1f"))
