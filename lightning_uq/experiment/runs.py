"""A run folder: one method's results, with all that is needed to test it again elsewhere."""

import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_uq.data.module import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config import save_config
from lightning_uq.experiment.networks import Network
from lightning_uq.experiment.schema import Config
from lightning_uq.files import read_json, write_json

_FORMAT = "lightning_uq.run"
_VERSION = 1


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
        self._record = read_json(self.path / "run.json")
        if not isinstance(self._record, dict) or self._record.get("format") != _FORMAT:
            raise InputError(f"{self.path / 'run.json'} was not written by lightning_uq")
        if self._record["format_version"] > _VERSION:
            raise InputError(f"{path} is in a newer format than this release reads; upgrade")
        if not (self.path / "metrics.json").is_file():
            raise InputError(f"{path} has lost its metrics.json. Delete the folder and fit again.")
        self.metrics: dict[str, Any] = read_json(self.path / "metrics.json")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def data_record(run: Run) -> dict[str, Any]:
    return run._record["data"]


def load_members(run: Run) -> list[dict[str, Tensor]]:
    members = range(len(run._record["networks"]))
    return [load_weights(run.path / "members" / str(member)) for member in members]


def load_seen_images(run: Run) -> np.ndarray:
    path = run.path / "seen_images.npy"
    try:
        return np.load(path, allow_pickle=False)
    except (EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged") from error


def load_weights(folder: Path) -> dict[str, Tensor]:
    path = folder / "weights.pt"
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, KeyError, OSError, RuntimeError, UnpicklingError) as error:
        raise InputError(f"{path} is missing, damaged, or holds more than tensors") from error


def save_run(
    folder: Path,
    config: Config,
    data: EventDataModule,
    networks: Sequence[Network],
    metrics: dict[str, Any],
) -> None:
    for member, network in enumerate(networks):
        shutil.copytree(network.folder, folder / "members" / str(member))
    save_config(config, folder / "config.yaml")
    np.save(folder / "seen_images.npy", data.seen_images())
    record = {
        "format": _FORMAT,
        "format_version": _VERSION,
        "networks": [network.key for network in networks],
        "data": {
            "fingerprint": data.fingerprint,
            "bundled_sample": data.is_sample,
            "files": [asdict(file) | {"path": str(file.path)} for file in data.files],
            "events": {part: len(events) for part, events in vars(data.split).items()},
            "traits": data.dataset.traits(data.split.train),
        },
        "versions": _versions(),
    }
    write_json(folder / "run.json", record)
    write_json(folder / "metrics.json", metrics)


@cache
def _versions() -> dict[str, str]:
    # The first of two installed copies is the one that Python imports.
    found = {each.name: each.version for each in reversed(list(distributions())) if each.name}
    return {"python": platform.python_version()} | dict(sorted(found.items()))
