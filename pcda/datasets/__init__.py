"""Domains, their cache and their loaders. The names in `__init__.pyi` load on first use."""

import lazy_loader

from pcda.io.raw_cloud import RawCloud

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["RawCloud"]
