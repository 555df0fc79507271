"""The benchmark jobs. Each builder takes a variant name, and returns the function to time.

If that function returns a float, the value replaces the measured time, in seconds.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jobs.common import Step
from jobs.inference import (
    build_file_prediction_step,
    build_predict_command_step,
    build_segmentation_step,
    build_single_cloud_step,
)
from jobs.networks import (
    build_chamfer_step,
    build_encoder_step,
    build_matmul_step,
    build_sampling_step,
    build_training_step,
    build_voting_step,
)
from jobs.overhead import (
    build_evaluation_step,
    build_help_step,
    build_large_scan_step,
    build_loader_step,
    build_preprocessing_step,
    build_startup_step,
    build_stub_epoch_step,
)


class Job(NamedTuple):
    build_step: Callable[[str], Step]
    baselines: tuple[str, ...] = ("plain",)


PLAIN_VARIANTS = ("plain", "plain, no page faults")
ONNX_VARIANTS = ("ONNX, after prepare", "ONNX, network only", "ONNX, raw")
NETWORK_VARIANTS = ("network only",)
SAMPLER_VARIANTS = ("plain", "fpsample", "open3d")
JOBS = {
    "lower bound: 135 GFLOP of matrix products": Job(build_matmul_step, ()),
    "DGCNN training, 32 x 1024": Job(
        partial(build_encoder_step, "DGCNN", True, 32, 1024), (*PLAIN_VARIANTS, "plain, compiled")
    ),
    "DGCNN prediction, 32 x 1024": Job(
        partial(build_encoder_step, "DGCNN", False, 32, 1024), PLAIN_VARIANTS
    ),
    "PointNet training, 32 x 1024": Job(
        partial(build_encoder_step, "PointNet", True, 32, 1024), PLAIN_VARIANTS
    ),
    "DGCNN training, 33 x 256": Job(partial(build_encoder_step, "DGCNN", True, 33, 256)),
    "DGCNN training, 7 x 3001": Job(partial(build_encoder_step, "DGCNN", True, 7, 3001)),
    "DGCNN training, 2 x 16384": Job(partial(build_encoder_step, "DGCNN", True, 2, 16384)),
    "DGCNN prediction, 1 x 100000": Job(
        partial(build_encoder_step, "DGCNN", False, 1, 100_000), ()
    ),
    "iteration of source only": Job(
        partial(build_training_step, "source_only/dgcnn_pointda_m2s"), ("compiled",)
    ),
    "iteration of the default": Job(partial(build_training_step, "recommended/wide_folder"), ()),
    "iteration of MetaSets": Job(partial(build_training_step, "metasets/dgcnn_pointda_m2s"), ()),
    "iteration of GLRV": Job(partial(build_training_step, "glrv/dgcnn_pointda_m2s")),
    "iteration of the learnable method": Job(
        partial(build_training_step, "learnable/dgcnn_pointda_m2s")
    ),
    "iteration of segmentation": Job(
        partial(build_training_step, "source_only/dgcnn_pointsegda_f2m")
    ),
    "Chamfer and its gradient, 16 x 512": Job(partial(build_chamfer_step, 16, 512)),
    "Chamfer and its gradient, 4 x 4096": Job(partial(build_chamfer_step, 4, 4096)),
    "sampling 1024 of 2048, 64 clouds": Job(
        partial(build_sampling_step, 64, 2048, 1024), SAMPLER_VARIANTS
    ),
    "sampling 2048 of 65536, 1 cloud": Job(
        partial(build_sampling_step, 1, 65536, 2048), SAMPLER_VARIANTS
    ),
    "voting, 17500 per domain": Job(partial(build_voting_step, 17_500)),
    "preprocessing 200 clouds": Job(partial(build_preprocessing_step, 200)),
    "evaluating 64 clouds": Job(partial(build_evaluation_step, 64)),
    "preprocessing 5 million points, PLY": Job(partial(build_large_scan_step, ".ply"), ()),
    "preprocessing 5 million points, XYZ": Job(partial(build_large_scan_step, ".xyz"), ()),
    "20 steps of loading, logging and hooks": Job(build_stub_epoch_step, ()),
    "predicting 1000 files, small": Job(
        partial(build_file_prediction_step, "source_only/small_folder", 1000), NETWORK_VARIANTS
    ),
    "predicting 200 files, DGCNN": Job(
        partial(build_file_prediction_step, "source_only/dgcnn_folder", 200), NETWORK_VARIANTS
    ),
    "one cloud of 2048 points": Job(
        partial(build_single_cloud_step, 2048), ("batched", *ONNX_VARIANTS)
    ),
    "one cloud of 100000 points": Job(
        partial(build_single_cloud_step, 100_000), ONNX_VARIANTS[::2]
    ),
    "parts of 2048 points": Job(partial(build_segmentation_step, 2048), ("no channels",)),
    "parts of a million points": Job(partial(build_segmentation_step, 10**6), ("no channels",)),
    "pcda predict, one file": Job(build_predict_command_step, ("import torch",)),
    "a batch of the default": Job(
        partial(build_loader_step, "recommended/wide_folder"), ("no workers",)
    ),
    "a batch of the full-size recipe": Job(
        partial(build_loader_step, "recommended/dgcnn_folder"), ("no workers",)
    ),
    "pcda --help": Job(build_help_step, ()),
    "start-up, 5000 clouds per domain": Job(build_startup_step, ()),
}
