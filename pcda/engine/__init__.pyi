from .runner import Runner, build_metric
from .trainer import Trainer

__all__ = ["Runner", "Trainer", "build_metric"]
