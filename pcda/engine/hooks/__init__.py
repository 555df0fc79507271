"""Training hooks, which configs list in `default_hooks` and `custom_hooks`."""

from pcda.engine.hooks.batch_norm import EstimateBatchNormStatistics, SelectBatchNormStatistics
from pcda.engine.hooks.catalog import MatchCatalog
from pcda.engine.hooks.checkpoint import KeepCheckpoints
from pcda.engine.hooks.early_stop import EarlyStop, StopWithoutLabels
from pcda.engine.hooks.message_hub import PublishLosses
from pcda.engine.hooks.ood_detector import FitOODDetector
from pcda.engine.hooks.ood_transfer import TransferOODDetector
from pcda.engine.hooks.preconditioner import UpdatePreconditioner
from pcda.engine.hooks.progress import Progress
from pcda.engine.hooks.pseudo_labels import RenewPseudoLabels
from pcda.engine.hooks.simulator import FitSimulator
from pcda.engine.hooks.target_accuracy import LogTargetAccuracy
from pcda.engine.hooks.temperature import FitTemperature, ResetTemperature
from pcda.engine.hooks.trust import FitTrust

__all__ = [
    "EarlyStop",
    "EstimateBatchNormStatistics",
    "FitOODDetector",
    "FitSimulator",
    "FitTemperature",
    "FitTrust",
    "KeepCheckpoints",
    "LogTargetAccuracy",
    "MatchCatalog",
    "Progress",
    "PublishLosses",
    "RenewPseudoLabels",
    "ResetTemperature",
    "SelectBatchNormStatistics",
    "StopWithoutLabels",
    "TransferOODDetector",
    "UpdatePreconditioner",
]
