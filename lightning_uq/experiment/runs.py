"""A run folder: one method's results, with all that is needed to test it again elsewhere."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.calibration.novelty import HeldOutDistances, Novelty
from lightning_uq.data.loading.fingerprint import digest_of, sha256_of
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.loader import load_config
from lightning_uq.experiment.config.schema import Config
from lightning_uq.results.run_folder import RunResults
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors

# What a strategy fits after training travels with a member's weights, under this prefix.
FITTED = "_fitted."
NOVELTY = "novelty.pt"
# Raise it when a task's features or the distance change. An earlier file then counts as absent.
_NOVELTY_REVISION = 0

Weights = Sequence[dict[str, Tensor]]


@dataclass(frozen=True)
class Mixture:
    """An ensemble of unlike networks: each member's settings, weights and architecture index."""

    configs: Sequence[Config]
    weights: Weights
    architectures: Sequence[int]

    def __len__(self) -> int:
        return len(self.weights)


Model = Weights | Mixture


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
        self._results = RunResults.load(self.path)
        self.metrics: dict[str, Any] = self._results.metrics

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def results_of(run: Run) -> RunResults:
    return run._results


def record_of(run: Run) -> dict[str, Any]:
    return run._results.record


def home_of(run: Run) -> Path:
    """The output folder that holds the run, or the run's own folder if it has been moved."""
    parent = run.path.resolve().parent
    return parent if (parent / "networks").is_dir() else run.path


def data_record(run: Run) -> dict[str, Any]:
    return record_of(run)["data"]


def load_members(run: Run) -> list[dict[str, Tensor]]:
    members = range(len(record_of(run)["networks"]))
    return [load_member(run.path / "members" / str(member)) for member in members]


def load_member(folder: Path) -> dict[str, Tensor]:
    fitted = load_tensors(folder / "fitted.pt") if (folder / "fitted.pt").exists() else {}
    return load_tensors(folder / "weights.pt") | {FITTED + k: v for k, v in fitted.items()}


def load_model(run: Run) -> Model:
    weights = load_members(run)
    if "architectures" not in record_of(run):
        return weights
    files = (run.path / "members" / str(member) / "config.yaml" for member in range(len(weights)))
    return Mixture(list(map(load_config, files)), weights, record_of(run)["architectures"])


def weights_digest(run: Run) -> str:
    """Return a hash of the files of the members' weights, and of what was fitted to them."""
    members = (run.path / "members" / str(n) for n in range(len(record_of(run)["networks"])))
    files = [each / name for each in members for name in ("weights.pt", "fitted.pt")]
    return digest_of([sha256_of(path) for path in files if path.exists()])


def load_calibration(run: Run, name: str | None = None) -> Calibration | None:
    """Load the calibration of this name, or the latest. A run of format 1 may have none."""
    saved = run._results.calibration(name)
    return Calibration.from_record(saved["fit"]) if saved else None


def calibration_about(run: Run, name: str | None = None) -> dict[str, Any]:
    """Return a calibration's `name`, a `digest` of it, and the `profile` of its events.

    That is the training's, unless it was fitted on other files. With no calibration, it is empty.
    """
    if not (saved := run._results.calibration(name)):
        return {}
    profile = saved.get("profile") or data_record(run)
    return {"name": saved["name"], "digest": digest_of(saved["fit"]), "profile": profile}


def save_novelty(novelty: Novelty, folder: Path) -> None:
    save_tensors({"revision": _NOVELTY_REVISION} | novelty.state(), folder / NOVELTY)


def load_novelty(run: Run, name: str | None = None) -> Novelty | None:
    """Load the run's novelty, if it has one, with the held-out events of this calibration."""
    if not (path := run.path / NOVELTY).exists():
        return None
    try:
        state = load_tensors(path)
        if state["revision"] != _NOVELTY_REVISION:
            return None
        novelty = Novelty.from_state(state)
    except (InputError, KeyError, IndexError, TypeError) as error:
        raise InputError(f"{path} is damaged. `calibrate {run.path}` makes it again.") from error
    # A calibration on other files than the run's has distances of its own.
    own = (run._results.calibration(name) or {}).get("novelty")
    return replace(novelty, held_out=HeldOutDistances.from_record(own)) if own else novelty


def load_seen_event_hashes(run: Run) -> np.ndarray:
    path = run.path / "seen_images.npy"
    try:
        return np.load(path, allow_pickle=False)
    except (EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged") from error
