"""Prediction on new files and arrays, which needs only a checkpoint."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pcda import ops
from pcda.channels import Channels
from pcda.checkpoint.saved_run import SavedRun
from pcda.clouds import OOD_CLASS_NAME, Clouds, take_clouds, take_first_points, to_device
from pcda.errors import PcdaError, require
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.geometry.units import METERS_PER_UNIT, Unit, uses_metric_size
from pcda.inference.input_checks import MAX_CHECKED_CLOUDS, InputChecker
from pcda.inference.inputs import Input, convert_to_shape, split_inputs
from pcda.inference.reference import MAX_DESCRIPTOR_POINTS, InputReference
from pcda.inference.result import ObjectFrame, Result
from pcda.io.readers import Columns, Shape, parse_column_names, read_shape
from pcda.models.folding import fold_batch_norms
from pcda.models.ood import DEFAULT_THRESHOLD, is_rejected
from pcda.preprocessing.normalization import find_valid_indices
from pcda.preprocessing.pipeline import PreprocessedCloud, PreprocessingPipeline, SamplingCandidates
from pcda.utils.devices import get_default_device

if TYPE_CHECKING:
    from pcda.instances import SceneResult

MAX_BATCH_SIZE = 32
POINTS_PER_BATCH = 8192
POINTS_PER_INTERPOLATION = 2**18
MAX_RETAINED_POINTS = 2**19  # a segmentation batch is flushed once its full inputs have more points
MAX_PRELOADED_POINTS = 2**21  # inputs beyond this many points are read again after the check
MAX_QUERY_COORDINATE = 1e3  # in cloud radii; an outlier's squared distance must fit in float32


class _LoadedInput(NamedTuple):
    candidates: SamplingCandidates
    is_mesh: bool
    shape: Shape | None  # retained only for segmentation and for `models`


class Inferencer:
    """Predicts classes or parts for files and arrays with a trained checkpoint.

    Each call is compared with the training data. It raises `PcdaError` if its inputs are scenes, or
    if another up axis or unit fits far better than a default. A stated value is never checked.

    Args:
        checkpoint: Path of the checkpoint, or a checkpoint that has already been read.
        up: The up axis of the inputs. By default, that of the target in training.
        device: The torch device. By default, a GPU if one is available.
        unit: The length unit of the inputs. By default, that of the target in training. It is
            ignored if the model was trained without metric size.
        columns: Column names of tabular inputs. For files, by default those of the target.
        reject: The OOD score above which an object is labelled "unknown". None rejects nothing.
        single_objects: Whether each input is known to be one object, rather than a scene.
        models: A directory with one CAD file per class, or a mapping from class names to files.
            Each prediction is then verified by registration, and has a `pose` and a `fitness`.

    Attributes:
        classes: Class or part names, in the order of a result's `probabilities`.
        channels: The fields that an array must have as columns after x, y and z.
        network: The model, in evaluation mode.
        pipeline: The preprocessing that is applied to each input.
        verifier: The geometric verification, or None without `models`.
    """

    def __init__(
        self,
        checkpoint: str | Path | SavedRun,
        up: Axis | None = None,
        device: str | None = None,
        unit: Unit | None = None,
        columns: Columns = None,
        reject: float | None = DEFAULT_THRESHOLD,
        single_objects: bool = False,
        models: str | Path | Mapping[str, str | Path] | None = None,
    ) -> None:
        run = checkpoint if isinstance(checkpoint, SavedRun) else SavedRun.read(checkpoint)
        data = run.config["data"]
        self.classes, self.up = run.classes, up or run.target_up
        require(self.up in TO_Z_UP, f"up must be one of {', '.join(TO_Z_UP)}, not {self.up!r}.")
        require(
            unit is None or unit in METERS_PER_UNIT,
            f"unit must be one of {', '.join(METERS_PER_UNIT)}, not {unit!r}.",
        )
        require(
            self.up != "any" or run.target_up == "any",
            f"up is 'any', but {run.path} was trained for upright objects. Train with "
            "--target-up any.",
        )
        require(reject is None or reject >= 0, f"reject must be 0 or more, not {reject}.")
        self.ood_threshold = math.inf if reject is None else reject
        self.device = torch.device(device or get_default_device())
        self.network = run.load_model().to(self.device)
        self.is_segmentation = self.network.is_segmentation
        self.unit = (unit or data["target_unit"]) if uses_metric_size(data) else None
        self.preparation = data["preparation"]
        channels = Channels(data.get("channels", ()))
        self.channels = channels.fields
        self.columns = parse_column_names(columns)
        self.file_columns = self.columns or parse_column_names(data.get("target_columns"))
        sample_size = self.network.num_points
        # As in evaluation, segmentation TTA and computed channels use all stored points.
        if (self.is_segmentation and self.network.turns > 1) or not channels.are_fields:
            sample_size = max(sample_size, data["stored_points"])
        self.pipeline = PreprocessingPipeline(sample_size, self.preparation, channels)
        self.batch_size = min(MAX_BATCH_SIZE, max(1, POINTS_PER_BATCH // self.network.num_points))
        is_cpu = self.device.type == "cpu"
        self._inference_network = fold_batch_norms(self.network) if is_cpu else self.network
        # The encoder, the extents and the result's frame then share one rotation, which is slow.
        stem = self.network.stem
        has_only_points = not self.is_segmentation and set(stem.entries) <= {"size"}
        self._rotates_inputs = (
            is_cpu and stem.frame == "axes" and self.network.turns == 1 and has_only_points
        )
        if self._rotates_inputs:
            self._inference_network.stem = replace(stem, frame=None)
        self._checker = InputChecker(
            InputReference.from_run(run),
            self.up,
            self.unit,
            is_up_stated=bool(up),
            is_unit_stated=bool(unit),
            single_objects=single_objects,
            num_points=min(self.network.num_points, MAX_DESCRIPTOR_POINTS),
            mode=self.preparation,
        )
        self.verifier = None
        if models is not None:
            from pcda.inference.verification import ModelVerifier  # SciPy is slow to import

            require(not self.is_segmentation, "--models needs a classifier, not a part segmenter.")
            self.verifier = ModelVerifier(run, models, self.unit, self.ood_threshold)

    def __call__(self, inputs: Input | Iterable[Input]) -> list[Result]:
        """Predict on one or more inputs.

        Args:
            inputs: A path, an array `[N, 3]`, an organized cloud `[H, W, 3]`, or an Open3D point
                cloud or mesh. Several of them are an iterable, or a batch `[B, N, 3]`.

        Returns:
            One result for each input, in order.

        Raises:
            PcdaError: If an input is unreadable, degenerate or a scene, or if the inputs have
                another up axis or unit than the default.
        """
        results = []
        for result in self.each(inputs):
            if isinstance(result, PcdaError):
                raise result
            results.append(result)
        return results

    def each(
        self, inputs: Input | Iterable[Input], check: bool = True, batched: bool = False
    ) -> Iterator[Result | PcdaError]:
        """Predict lazily, and continue after invalid inputs.

        Args:
            inputs: The same as for `__call__`.
            check: Whether to compare the inputs with the training data, and to detect scenes.
            batched: Whether a CPU runs many clouds in one forward pass. That is faster, but the
                rounding of a result then depends on the other inputs.

        Yields:
            For each input in order, its result, or its error if it is invalid.

        Raises:
            PcdaError: If most inputs are scenes, or if they have another up axis or unit than the
                default. That is decided before the first result, from a sample of a sequence, or
                from the first batch of any other iterable.
        """
        inputs = split_inputs(inputs)
        preloaded = self._check_sequence(inputs) if check and isinstance(inputs, Sequence) else {}
        is_checked = not check or isinstance(inputs, Sequence)
        pending: list[_LoadedInput | PcdaError] = []
        for index, item in enumerate(inputs):
            try:
                loaded = preloaded.pop(index, None) or self._load_input(item, index)
                if check:
                    with _prefix_errors(item, index):
                        self._checker.check_cloud(loaded.candidates)
                pending.append(loaded)
            except PcdaError as error:
                pending.append(PcdaError(str(error)))  # the traceback would retain the points
            if (
                len(pending) == self.batch_size
                or _count_retained_points(pending) > MAX_RETAINED_POINTS
            ):
                yield from self._flush_pending(pending, is_checked, batched)
                pending, is_checked = [], True
        yield from self._flush_pending(pending, is_checked, batched)

    def predict_scene(
        self, scene: Any, camera: Any = None, masks: Any = None, unit: Unit | None = None
    ) -> "SceneResult":
        """Find and classify the objects of a whole scan, as `pcda predict --scenes` does.

        Args:
            scene: A path, a depth image `[H, W]`, or a cloud.
            camera: For a depth image: an intrinsic matrix `[3, 3]`, or a camera file.
            masks: A detector's instance masks, which replace the segmentation.
            unit: The unit of a cloud or of floating-point depths.

        Returns:
            The objects with their labels and point indices, and each point's instance.
        """
        from pcda.inference.scenes import SceneInferencer  # Single objects do not need its imports.

        return SceneInferencer(self)(scene, camera, masks, unit)

    def prepare(self, inputs: Input | Iterable[Input]) -> dict[str, NDArray[np.float32]]:
        """Preprocess inputs for the exported ONNX graph.

        Args:
            inputs: B inputs, as for `__call__`.

        Returns:
            The graph's inputs by name: `points` `[B, num_points, 3]`, and any channels and `size`.
        """
        batch = [self._load_input(item, index) for index, item in enumerate(split_inputs(inputs))]
        _, clouds = self._sample_batch(batch)
        clouds = take_first_points(clouds, self.network.num_points)
        return {name: np.asarray(value) for name, value in clouds.items()}

    def _check_sequence(self, inputs: Sequence[Input]) -> dict[int, _LoadedInput]:
        """Check a random sample of `inputs`, and return some of the loaded ones by index."""
        if not self._checker.needs_call_check(len(inputs)):
            return {}
        indices = np.random.default_rng(0).permutation(len(inputs))[:MAX_CHECKED_CLOUDS]
        preloaded: dict[int, _LoadedInput] = {}
        reduced_clouds, point_count = [], 0
        for index in sorted(indices.tolist()):
            try:
                loaded = self._load_input(inputs[index], index)
            except PcdaError:
                continue  # `each` reports it in order
            reduced_clouds.append(self._checker.reduce_cloud(loaded.candidates, len(inputs)))
            point_count += len((loaded.shape or loaded.candidates).points)
            if not preloaded or point_count <= MAX_PRELOADED_POINTS:
                preloaded[index] = loaded
        self._checker.check_call(reduced_clouds)
        return preloaded

    def _load_input(self, item: Input, index: int) -> _LoadedInput:
        with _prefix_errors(item, index):
            if isinstance(item, str | os.PathLike):
                shape = read_shape(Path(item), self.file_columns)
            else:
                shape = convert_to_shape(item, self.channels, self.columns)
            candidates = self.pipeline.normalize_cloud(
                shape.to_raw_cloud(channels=self.channels), self.up
            )
        needs_shape = self.is_segmentation or self.verifier is not None
        return _LoadedInput(candidates, shape.faces is not None, shape if needs_shape else None)

    def _sample_batch(self, batch: list[_LoadedInput]) -> tuple[list[PreprocessedCloud], Clouds]:
        samples = self.pipeline.sample_clouds([item.candidates for item in batch])
        meters_per_unit = METERS_PER_UNIT[self.unit] if self.unit else None
        return samples, self.pipeline.collate_clouds(samples, meters_per_unit)

    def _flush_pending(
        self, pending: list[_LoadedInput | PcdaError], is_checked: bool, batched: bool
    ) -> Iterator[Result | PcdaError]:
        batch = [item for item in pending if isinstance(item, _LoadedInput)]
        if not is_checked and self._checker.needs_call_check(len(batch)):
            reduced_clouds = [
                self._checker.reduce_cloud(item.candidates, len(batch)) for item in batch
            ]
            self._checker.check_call(reduced_clouds)
        results = iter(self._predict_batch(batch, batched) if batch else [])
        yield from (item if isinstance(item, PcdaError) else next(results) for item in pending)

    def _predict_batch(self, batch: list[_LoadedInput], batched: bool) -> list[Result]:
        samples, clouds = self._sample_batch(batch)
        step = len(batch) if batched else 1
        clouds, rotations = self._compute_rotations(clouds, step)
        features, probabilities, ood_scores = self._run_network(clouds, step)
        results = []
        for index, (item, sample) in enumerate(zip(batch, samples, strict=True)):
            outputs = features[index], probabilities[index]
            if item.shape and self.is_segmentation:
                result = self._build_segmentation_result(*outputs, item.shape, sample)
            else:
                result = self._build_classification_result(*outputs, ood_scores[index])
            if item.shape and self.verifier:
                raw = item.shape.to_raw_cloud()
                result = self.verifier.verify(result, np.asarray(raw.points, np.float64), raw.unit)
            center, radius, up = sample.frame
            frame = ObjectFrame(center, radius, up, rotations[index])
            indices = None if item.is_mesh else sample.indices
            results.append(replace(result, indices=indices, frame=frame))
        return results

    @torch.inference_mode()
    def _compute_rotations(self, clouds: Clouds, step: int) -> tuple[Clouds, NDArray[Any]]:
        """Return the input of the inference network, and the canonical rotations `[B, 3, 3]`."""
        stem, points = self.network.stem, clouds["points"][:, : self.network.num_points]
        if not self._rotates_inputs:
            return clouds, stem.compute_rotation(points).numpy()
        rotations = [stem.compute_rotation(chunk) for chunk in points.split(step)]
        rotated = torch.cat(list(map(torch.matmul, points.split(step), rotations)))
        return {**clouds, "points": rotated}, torch.cat(rotations).numpy()

    @torch.inference_mode()
    def _run_network(
        self, clouds: Clouds, step: int
    ) -> tuple[NDArray[Any], NDArray[Any], list[Any]]:
        """Return features, probabilities and OOD scores; on a GPU, with trailing padding rows.

        The rounding of a matrix product depends on its shape, so every forward pass has the same
        batch size: `step` on a CPU, and a full batch on a GPU, where that takes no longer. The
        folded OOD detector does not depend on the batch size.
        """
        network, cloud_count = self._inference_network, len(clouds["points"])
        if self.device.type == "cpu":
            starts = range(0, cloud_count, step)
            batches = [take_clouds(clouds, slice(row, row + step)) for row in starts]
        else:
            padded = take_clouds(clouds, torch.arange(self.batch_size) % cloud_count)
            batches = [to_device(padded, self.device)]
        predictions = [network.predict(batch) for batch in batches]
        features = torch.cat([prediction.features for prediction in predictions])
        probabilities = torch.cat([prediction.probabilities for prediction in predictions])
        ood_scores = [None] * cloud_count
        if detector := network.calibration.ood_detector:
            extents = torch.cat([network.compute_extents(batch) for batch in batches])
            ood_scores = detector(features, probabilities, extents).tolist()
        return features.cpu().numpy(), probabilities.cpu().numpy(), ood_scores

    def _build_classification_result(
        self, features: NDArray[Any], probabilities: NDArray[Any], ood_score: float | None
    ) -> Result:
        label = self.classes[probabilities.argmax()]
        if ood_score is not None and is_rejected(ood_score, self.ood_threshold):
            label = OOD_CLASS_NAME
        return Result(label, float(probabilities.max()), probabilities, features, novelty=ood_score)

    def _build_segmentation_result(
        self,
        features: NDArray[Any],
        sample_probabilities: NDArray[Any],
        shape: Shape,
        sample: PreprocessedCloud,
    ) -> Result:
        """Interpolate the sampled points' probabilities to every valid row of the input."""
        points = shape.points
        rows = find_valid_indices(points) if shape.faces is None else np.arange(len(points))
        probabilities = np.full((len(points), len(self.classes)), np.nan, np.float32)
        for chunk in np.array_split(rows, len(rows) // POINTS_PER_INTERPOLATION + 1):
            queries = sample.frame.apply(points[chunk])
            queries = queries.clip(-MAX_QUERY_COORDINATE, MAX_QUERY_COORDINATE)
            arrays = sample_probabilities, sample.points, queries
            tensors = [torch.from_numpy(array)[None] for array in arrays]
            probabilities[chunk] = ops.interpolate(*tensors)[0]
        part_indices = probabilities.argmax(1)[rows]
        parts = np.full(len(points), -1, np.int32)
        parts[rows] = np.array(self.classes, np.int32)[part_indices]
        label = self.classes[np.bincount(part_indices).argmax()]
        confidence = float(probabilities[rows, part_indices].mean())
        return Result(label, confidence, probabilities, features, points, parts)


@contextmanager
def _prefix_errors(item: Input, index: int) -> Iterator[None]:
    """Prefix a `PcdaError` with the input's path, or with its index if it has no path."""
    try:
        yield
    except PcdaError as error:
        name = item if isinstance(item, str | os.PathLike) else f"Input {index}"
        raise PcdaError(f"{name}: {error}") from error


def _count_retained_points(pending: list[_LoadedInput | PcdaError]) -> int:
    shapes = [item.shape for item in pending if isinstance(item, _LoadedInput)]
    return sum(len(shape.points) for shape in shapes if shape)
