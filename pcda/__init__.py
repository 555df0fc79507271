"""Unsupervised domain adaptation on 3D point clouds."""

from pcda.utils import opencv

__version__ = "0.3.0.dev0"

opencv.make_opencv_optional()
