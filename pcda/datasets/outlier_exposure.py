"""The transform of `train_dataloader.impostors`."""

from mmcv.transforms import BaseTransform

from pcda.clouds import Clouds
from pcda.errors import require
from pcda.registry import TRANSFORMS
from pcda.simulation.synthetic_outliers import insert_synthetic_outliers


@TRANSFORMS.register_module()
class OutlierExposure(BaseTransform):
    """Replaces the first clouds of a labeled batch with synthetic outliers that have the OOD label.

    Args:
        fraction: The fraction of the batch to replace.
    """

    def __init__(self, fraction: float = 0.0) -> None:
        require(0 <= fraction < 1, f"The fraction of impostors must be in [0, 1), not {fraction}.")
        self.fraction = fraction

    def transform(self, clouds: Clouds) -> Clouds:
        return insert_synthetic_outliers(clouds, self.fraction)
