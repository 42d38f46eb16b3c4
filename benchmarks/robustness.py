"""Robust training beside nominal training with the `icarus` preset: its cost, and what it buys.

python -m benchmarks.robustness TASK FOLDER [--pulls -2 2] [--output FOLDER] [key=value ...]

FOLDER has the events, under `train/` and `test/`. Finished trainings and points are not done again.
"""

import argparse
import time
from itertools import islice
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from tabulate import tabulate

from lightning_uq.data import open_events, write_events
from lightning_uq.datamodule import EventDataModule
from lightning_uq.detector import NUISANCES
from lightning_uq.experiment import Run, fit, load_config, scan
from lightning_uq.metrics.event_errors import paired_change, sums_by_event
from lightning_uq.report import report
from lightning_uq.runtime.files import read_json, write_json

SETTINGS = [
    *("detector.preset=icarus", "data.val_fraction=0.05", "data.calibration_fraction=0.2"),
    *("data.cache_workers=1", "trainer.accelerator=cpu", "wandb.mode=disabled"),
    "report.enabled=false",
]
TRAININGS = {
    "nominal": [],
    "robust": ["detector.vary=2"],
    # At −2σ the loss that the calibration leaves is that of an uncorrected lifetime of 3 ms.
    "wide": ["detector.vary=2", "detector.sigma.lifetime=1.5"],
}
OTHERS = [
    *("detector.true_recombination=birks", "detector.uncorrected_lifetime_ms=[3,1]"),
    *("detector.smearing=0.15", "detector.pull.gain=[-6,6]", "detector.pull.diffusion=[-6,6]"),
]
SHOWN = (
    *("shift", "strength", "accuracy", "accuracy_error", "accuracy_change"),
    *("accuracy_change_error", "ace", "ace_low", "ace_high", "coverage", "coverage_error"),
)


def train(task: str, folder: Path, output: Path, overrides: list[str]) -> dict[str, Run]:
    """Train each network, and keep the CPU seconds of its first `fit` in `seconds.json`."""
    settings = [f"data.path={folder}", f"output={output}", *SETTINGS, *overrides]
    note = output / "seconds.json"
    seconds = read_json(note) if note.exists() else {}
    if not seconds:
        _warm_up(task, folder, settings)
        began = time.process_time()
        data = EventDataModule(load_config(task, settings))
        tested = len(data.split.test) / len(data.dataset.scored)
        seconds["inputs"] = (time.process_time() - began) * (1 - tested)
    runs = {}
    for name in TRAININGS if task == "mpv" else ("nominal", "robust"):
        began = time.process_time()
        runs[name] = fit(load_config(task, [*settings, *TRAININGS[name]]))
        seconds.setdefault(name, time.process_time() - began)
        write_json(note, seconds)
    total = {name: seconds["inputs"] + seconds[name] for name in runs}
    rows = [(n, run.path.name, total[n], total[n] / total["nominal"]) for n, run in runs.items()]
    print(tabulate(rows, ["Training", "Run", "CPU seconds, with inputs", "Ratio"], floatfmt=".2f"))
    return runs


def _warm_up(task: str, folder: Path, settings: list[str]) -> None:
    """Keep imports and compilation out of the first training's time."""
    with TemporaryDirectory() as scratch:
        write_events(f"{scratch}/few.h5", islice(open_events(folder / "train"), 20))
        small = [f"data.path={scratch}/few.h5", f"output={scratch}", "trainer.max_epochs=1"]
        fit(load_config(task, [*settings, *small]))


def compare(runs: dict[str, Run], output: Path, pulls: list[str], others: list[str]) -> None:
    """Scan all the runs with the preset's own errors, and print the worst case within ±2σ."""
    asked = [f"detector.pull.{name}=[{','.join(pulls)}]" for name in NUISANCES]
    settings, lines = ["detector.sigma.lifetime=0.3", "data.cache_workers=1"], []
    rows = [row for words in (asked, others) if words for row in scan(output, [*words, *settings])]
    for name, run in runs.items():
        own = [row for row in rows if row["run"] == run.path.name]
        near = [row for row in own if row["shift"] in NUISANCES and abs(row["strength"]) <= 2]
        cases = {
            "nominal": next(row for row in near if not row["strength"]),
            "least accurate within 2σ": min(near, key=itemgetter("accuracy")),
            "least covered within 2σ": min(near, key=itemgetter("coverage")),
        }
        far = [("unseen" if row["unseen"] else "seen", row) for row in own if row not in near]
        lines += [
            [name, case, *(row[key] for key in SHOWN)] for case, row in (*cases.items(), *far)
        ]
    print(tabulate(lines, ["training", "case", *SHOWN], floatfmt=".4f"))
    for name in list(runs)[1:]:
        change, error = paired_change(_right_by_event(runs["nominal"]), _right_by_event(runs[name]))
        print(
            f"Accuracy of {name} less nominal, on the nominal detector: {change:.4f} ± {error:.4f}"
        )
    print(report(output))


def _right_by_event(run: Run) -> np.ndarray:
    with h5py.File(run.path / "predictions.h5") as file:
        label, predicted, event = (file[name][:] for name in ("label", "predicted", "event"))
    return sums_by_event(event, np.c_[predicted == label, label >= 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--output", type=Path, default=Path("runs/robustness"))
    parser.add_argument("--pulls", nargs="+", default=["-3", "-2", "-1", "1", "2", "3"])
    parser.add_argument("--others", nargs="*", default=OTHERS, help="further points of the scan")
    arguments = parser.parse_intermixed_args()
    output = arguments.output / arguments.task
    runs = train(arguments.task, arguments.folder, output, arguments.overrides)
    compare(runs, output, arguments.pulls, arguments.others)


if __name__ == "__main__":
    main()
