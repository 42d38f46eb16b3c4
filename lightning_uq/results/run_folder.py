"""Finds run folders and reads their results. It needs neither weights nor data."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.runtime.files.hdf5 import open_for_reading
from lightning_uq.runtime.progress import progress

RUN_FORMAT = "lightning_uq.run"
RUN_VERSION = 2
CALIBRATION = "calibration.json"
# Once a run is calibrated again, this folder keeps every calibration that it has had, by name.
CALIBRATIONS = "calibrations"
FIRST_CALIBRATION = "first"
SPLITS = "splits.h5"
NOVEL_EVENTS = "novel_events.json"
STUDIES = "studies"
STUDY_VERSION = 1
MANIFEST = "sweep.json"

_SWEEP_FORMAT = "lightning_uq.sweep"
_DEEPEST = 5
_NO_RUNS = ("cache", "networks", "slurm", STUDIES, "wandb")

# One entry of a network's training history: `epoch`, `train/loss`, `val/accuracy` and `val/nll`.
Epoch = dict[str, float]


@dataclass(frozen=True)
class RunResults:
    """A model's results, and the only reader of a run folder's JSON files.

    `metrics`, `summary` and `record` are `metrics.json`, `summary.json` and `run.json`. Predictions
    that were made elsewhere and given to `score` have no folder and no record.
    """

    metrics: dict[str, Any]
    summary: dict[str, Any]
    folder: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)
    networks: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path, *, for_report: bool = False) -> Self:
        """Only the report needs the summary and each member's `network.json`."""
        record = read_json(folder / "run.json")
        if not isinstance(record, dict) or record.get("format") != RUN_FORMAT:
            raise InputError(f"{folder / 'run.json'} was not written by lightning_uq")
        if record["format_version"] > RUN_VERSION:
            raise InputError(f"{folder} is in a newer format than this release reads; upgrade")
        if not (folder / "metrics.json").is_file():
            raise InputError(
                f"{folder} has lost its metrics.json. Delete the folder and fit again."
            )
        metrics = read_json(folder / "metrics.json")
        if not for_report:
            return cls(metrics, {}, folder, record)
        members = range(len(record["networks"]))
        networks = [read_json(folder / "members" / str(n) / "network.json") for n in members]
        return cls(metrics, read_json(folder / "summary.json"), folder, record, networks)

    def displays(self) -> list[dict[str, Any]]:
        return read_json(self.folder / "displays.json") if self.folder else []

    def novel_displays(self) -> list[dict[str, Any]]:
        """The most novel events of each OOD set, and then of the test split."""
        tested = (self._optional(NOVEL_EVENTS) or {}).get("displays", [])
        by_set = (self.study("ood") or {}).get("displays", {})
        return [each | {"set": name} for name in by_set for each in by_set[name]] + tested

    def calibration(self, name: str | None = None) -> dict[str, Any] | None:
        """The calibration of this name, or else the latest. Its `name` is always given."""
        if name in self.calibration_names():
            return self._optional(f"{CALIBRATIONS}/{name}.json")
        latest = self._optional(CALIBRATION)
        latest = latest and {"name": FIRST_CALIBRATION} | latest
        if name is None or (latest and latest["name"] == name):
            return latest
        names = self.calibration_names() or [latest["name"] if latest else "none"]
        raise InputError(
            f"calibration.name is {name}, but {self.folder} has no such calibration. "
            f"It has: {', '.join(names)}."
        )

    def calibration_names(self) -> list[str]:
        """The names of the calibrations in the folder `CALIBRATIONS`."""
        paths = (self.folder / CALIBRATIONS).glob("*.json") if self.folder else ()
        return sorted(path.stem for path in paths)

    def tested_events(self) -> np.ndarray | None:
        """The file and entry of each test event, `[2, events]`. None if they were not recorded."""
        with suppress(OSError, KeyError):
            if self.folder:
                with open_for_reading(self.folder / SPLITS) as file:
                    return np.array([file["test"][name][()] for name in ("file", "event")])
        return None

    def epistemic_share(self) -> float | None:
        """The epistemic part's share of the summed entropy, to about a fifth of itself."""
        if not (summary := self.summary or self._optional("summary.json")):
            return None
        if not (parts := summary["parts"]):
            return 0
        edges, items = np.array(parts["edges"]), np.array(parts["items"])
        centres = np.sqrt(edges[1:] * edges[:-1])
        aleatoric, epistemic = items.sum(axis=1) @ centres, items.sum(axis=0) @ centres
        return float(epistemic / (aleatoric + epistemic))

    def study(self, name: str) -> dict[str, Any] | None:
        return self._optional(f"{STUDIES}/{name}.json")

    def _optional(self, name: str) -> dict[str, Any] | None:
        if not (self.folder and (self.folder / name).is_file()):
            return None
        content = read_json(self.folder / name)
        if content.get("study_version", 1) > STUDY_VERSION:
            raise InputError(f"{self.folder / name} is newer than this release reads; upgrade")
        return content


@dataclass
class RunIndex:
    """The runs under a folder, and a sentence about each run that is missing or unreadable."""

    runs: list[RunResults] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def write_manifest(output: Path, titles: Mapping[str, str], failures: Mapping[str, str]) -> None:
    """List a sweep's runs in `sweep.json`. Titles and failures are keyed by folder name."""
    runs = [{"folder": f, "title": t, "failure": failures.get(f)} for f, t in titles.items()]
    write_json(output / MANIFEST, {"format": _SWEEP_FORMAT, "format_version": 1, "runs": runs})


def find_runs(folder: Path, *, only_planned: bool = False) -> RunIndex:
    """Read the runs that sweeps have planned under a folder, and then any others."""
    found, planned, others = RunIndex(), [], []
    for place in _places(folder, depth=0 if only_planned else _DEEPEST):
        if (place / "run.json").exists():
            others.append(place)
        for run in _planned(place):
            if (place / run["folder"]).exists():
                planned.append(place / run["folder"])
            else:
                state = f"failed: {run['failure']}" if run["failure"] else "has not finished"
                found.missing.append(f"{run['title']} {state}")
    for place in progress(list(dict.fromkeys(planned + others)), label="reading", unit="run"):
        try:
            found.runs.append(RunResults.load(place, for_report=True))
        except (InputError, OSError) as error:
            found.missing.append(f"{place.name} cannot be read: {error}")
    return found


def _planned(place: Path) -> list[dict[str, Any]]:
    manifest = read_json(place / MANIFEST) if (place / MANIFEST).is_file() else None
    is_ours = isinstance(manifest, dict) and manifest.get("format") == _SWEEP_FORMAT
    return manifest["runs"] if manifest and is_ours else []


def _places(folder: Path, depth: int) -> Iterator[Path]:
    yield folder
    if depth and not (folder / "run.json").exists():
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and inner.name not in _NO_RUNS and not inner.name.startswith("."):
                yield from _places(inner, depth - 1)
