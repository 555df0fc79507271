"""Batched data augmentation. The names in `__init__.pyi` are imported lazily."""

import lazy_loader

from pcda.clouds import Clouds, take_points

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["Clouds", "take_points"]
