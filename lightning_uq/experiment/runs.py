"""A run folder: one method's results, with all that is needed to test it again elsewhere."""

import os
import platform
import shutil
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.data.module import EventDataModule
from lightning_uq.data.shifts import Shift
from lightning_uq.errors import InputError
from lightning_uq.experiment.checkpoints import load_tensors
from lightning_uq.experiment.config import load_config, save_config
from lightning_uq.experiment.devices import device_name
from lightning_uq.experiment.models import Mixture, Model
from lightning_uq.experiment.networks import Network
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.settings_text import flatten
from lightning_uq.files import read_json, write_json
from lightning_uq.report.saved import CALIBRATION, RUN_FORMAT, RUN_VERSION, read_record
from lightning_uq.settings import settings_at
from lightning_uq.strategies import STRATEGIES


class Run:
    """A finished run.

    Attributes:
        path: Its folder.
        metrics: The content of its `metrics.json`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path / "run.json").is_file():
            inside = sorted(self.path.glob("*/run.json")) or sorted(self.path.glob("*/*/run.json"))
            hint = f", such as {inside[0].parent}" if inside else ""
            raise InputError(f"{path} is not a run. Give a folder that holds a run.json{hint}.")
        self._record = read_record(self.path)
        self.metrics: dict[str, Any] = read_json(self.path / "metrics.json")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def record_of(run: Run) -> dict[str, Any]:
    return run._record


def home_of(run: Run) -> Path:
    """The output folder that it lies in, or its own once it has been moved."""
    parent = run.path.resolve().parent
    return parent if (parent / "networks").is_dir() else run.path


def data_record(run: Run) -> dict[str, Any]:
    return run._record["data"]


def load_members(run: Run) -> list[dict[str, Tensor]]:
    members = range(len(run._record["networks"]))
    return [load_tensors(run.path / "members" / str(member) / "weights.pt") for member in members]


def load_model(run: Run) -> Model:
    weights = load_members(run)
    if "architectures" not in run._record:
        return weights
    files = (run.path / "members" / str(member) / "config.yaml" for member in range(len(weights)))
    return Mixture(list(map(load_config, files)), weights, run._record["architectures"])


def load_calibration(run: Run) -> Calibration | None:
    """A run of format 1 has none until `calibrate` gives it one."""
    path = run.path / CALIBRATION
    return Calibration.from_record(read_json(path)["fit"]) if path.exists() else None


def load_seen_images(run: Run) -> np.ndarray:
    path = run.path / "seen_images.npy"
    try:
        return np.load(path, allow_pickle=False)
    except (EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged") from error


def save_run(
    folder: Path,
    config: Config,
    data: EventDataModule,
    networks: Sequence[Network],
    test_cost: dict[str, Any],
) -> None:
    strategy = STRATEGIES[config.method]
    own = (*networks[0].member.trained_as.training_settings, *strategy.testing_settings)
    for member, network in enumerate(networks):
        shutil.copytree(network.folder, folder / "members" / str(member))
    save_config(config, folder / "config.yaml")
    np.save(folder / "seen_images.npy", data.seen_images())
    record = {
        "title": strategy.title,
        "is_ensemble": strategy.is_ensemble,
        "samples": strategy.sample_count(config),
        "shared_settings": flatten(networks[0].shared_settings),
        "own_settings": flatten(settings_at(config, own)) | conditions_of(config),
        "networks": [network.key for network in networks],
        "data": {
            "fingerprint": data.fingerprint,
            "description": data.describe(),
            "bundled_sample": data.is_sample,
            "files": [file.record() for file in data.files],
            "events": {part: len(events) for part, events in vars(data.split).items()},
            "notes": data.notes(),
            **data.training_profile(),
        },
    }
    write_record(folder, config, record, test_cost)


def write_record(
    folder: Path, config: Config, record: dict[str, Any], test_cost: dict[str, Any]
) -> None:
    here = {
        "format": RUN_FORMAT,
        "format_version": RUN_VERSION,
        "testing": test_cost
        | {"batch_size": config.data.test_batch_size or config.data.batch_size},
        "device": device_name(config),
        "versions": _versions(),
    }
    write_json(folder / "run.json", record | here)


def conditions_of(config: Config) -> dict[str, Any]:
    """The shift and the calibration settings, where they are not the defaults."""
    sections = settings_at(config, ("calibration", "conformal"))
    if config.shift.strengths():
        sections["shift"] = {k: v for k, v in vars(config.shift).items() if v != vars(Shift())[k]}
    return flatten({name: values for name, values in sections.items() if values})


@cache
def _versions() -> dict[str, str]:
    # The first of two installed copies is the one that Python imports.
    found = {each.name: each.version for each in reversed(list(distributions())) if each.name}
    return {"python": platform.python_version()} | dict(sorted(found.items()))
