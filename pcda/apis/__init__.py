"""The Python API. Names are imported on first use, so that inference does not load the trainer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcda.annotation.workflow import label
    from pcda.apis.evaluation import evaluate
    from pcda.apis.training import train
    from pcda.config.loading import load_config
    from pcda.config.schedule import rescale_schedule
    from pcda.datasets.arrays import Arrays
    from pcda.inference.inferencer import Inferencer, Result

__all__ = [
    "Arrays",
    "Inferencer",
    "Result",
    "evaluate",
    "label",
    "load_config",
    "rescale_schedule",
    "train",
]

_MODULE_BY_NAME = {
    "Arrays": "pcda.datasets.arrays",
    "Inferencer": "pcda.inference.inferencer",
    "Result": "pcda.inference.inferencer",
    "evaluate": "pcda.apis.evaluation",
    "label": "pcda.annotation.workflow",
    "load_config": "pcda.config.loading",
    "rescale_schedule": "pcda.config.schedule",
    "train": "pcda.apis.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
