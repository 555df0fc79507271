"""Model construction from a config or from a checkpoint. Every command loads models here."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcda.channels import Channels
from pcda.checkpoint.serialization import (
    load_weights,
    read_checkpoint,
    select_network_weights,
    strip_absolute_paths,
)
from pcda.checkpoint.work_dir import WorkDir
from pcda.errors import PcdaError
from pcda.geometry.units import uses_metric_size
from pcda.models import AdaptationModel
from pcda.registry import MODELS, SIMULATORS, resolve_type

if TYPE_CHECKING:
    from pcda.simulation import Simulator


def build_model(config: Any, num_classes: int) -> AdaptationModel:
    """Build a newly initialized model.

    Args:
        config: A complete config. Its `data` section determines the model's inputs.
        num_classes: The number of classes or parts.

    Returns:
        The model that `config["model"]` describes.
    """
    data = config["data"]
    default_args = {"num_classes": num_classes, "num_points": data["num_points"]}
    default_args.update(Channels(data.get("channels") or ()).widths.items())
    if uses_metric_size(data):
        default_args["size"] = True
    return MODELS.build(config["model"], default_args=default_args)


@dataclass(frozen=True)
class SavedRun:
    """The contents of a checkpoint that are needed to use its model.

    Attributes:
        path: The checkpoint file.
        config: The resolved config of the training run.
        classes: Class or part names, in the order of the model's outputs.
        target_up: The up axis of the target in training.
        weights: The model's `state_dict`.
        calibration: The result of `Calibration.get_state`.
        simulator_state: The state of the fitted simulator, or None if the run had none.
        label_counts: The numbers of user-provided target labels, by kind.
        labeled_scan_hashes: The content hashes of the target scans whose labels the run, or a run
            that it started from, trained on.
        input_reference: The result of `InputReference.get_state`, or None up to release 0.2.0.
        registration: The config of the registration method, calibrated on the target, or None.
    """

    path: Path
    config: dict[str, Any]
    classes: list[str]
    target_up: Any
    weights: Mapping[str, Any]
    calibration: Mapping[str, Any]
    simulator_state: dict[str, Any] | None
    label_counts: dict[str, int]
    labeled_scan_hashes: list[str]
    input_reference: Mapping[str, Any] | None = None
    registration: Mapping[str, Any] | None = None

    @classmethod
    def read(cls, path: str | Path) -> "SavedRun":
        """Read a checkpoint.

        A checkpoint stores no absolute paths. They are restored from the `config.py` in its
        directory, for each section that matches the checkpoint otherwise.

        Args:
            path: The checkpoint file.

        Returns:
            The saved run.
        """
        saved = read_checkpoint(path)
        meta, run_config = saved["meta"], WorkDir(Path(path).parent).read_config()
        config = dict(meta["config"])
        for section in "data", "model":
            if section not in run_config:
                continue
            if strip_absolute_paths(run_config[section]) == config[section]:
                config[section] = run_config[section]
        return cls(
            path=Path(path),
            config=config,
            classes=meta["classes"],
            target_up=meta["target_up"],
            weights=saved["state_dict"],
            calibration=saved.get("calibration", {}),
            simulator_state=saved.get("simulator"),
            label_counts=meta.get("label_counts", {}),
            labeled_scan_hashes=meta.get("labeled_scan_hashes", []),
            input_reference=meta.get("input_reference"),
            registration=saved.get("registration"),
        )

    def load_simulator(self) -> "Simulator | None":
        """Rebuild the fitted simulator, or return None if the run had none."""
        if self.simulator_state is None:
            return None
        simulator = SIMULATORS.build(self.config["train_dataloader"]["degrade"])
        simulator.load_state_dict(self.simulator_state)
        return simulator

    def load_model(self, with_objectives: bool = False) -> AdaptationModel:
        """Rebuild the model, and load its weights and calibration.

        Only registered types are built, so a checkpoint cannot import or call arbitrary code.

        Args:
            with_objectives: Whether to build the objectives too, which prediction does not need.

        Returns:
            The model in evaluation mode, on the CPU.
        """
        config, weights = dict(self.config["model"]), self.weights
        self._check_registered(config, config["encoder"], config["head"])
        if not with_objectives:
            config.update(objectives={})
            config.pop("phases", None)
            weights = select_network_weights(weights)
        model = build_model({**self.config, "model": config}, len(self.classes))
        load_weights(model, weights, self.path)
        model.calibration.load_state(self.calibration)
        return model.eval()

    def _check_registered(self, *components: Mapping[str, Any]) -> None:
        try:
            for component in components:
                resolve_type(MODELS, component)
        except PcdaError as error:
            modules = (self.config.get("custom_imports") or {}).get("imports", [])
            raise PcdaError(
                f"The checkpoint needs the type {component['type']}, which is not registered. "
                "Import the module that defines it, or pass that module to --import. The training "
                f"run's custom_imports were {modules}."
            ) from error
