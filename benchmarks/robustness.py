"""Robust training beside nominal training with the `icarus` preset: its cost, and what it buys.

python -m benchmarks.robustness TASK FOLDER [--pulls -2 2] [--time EVENTS] [key=value ...]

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
from lightning_uq.detector import NUISANCES
from lightning_uq.experiment import Run, fit, load_config, scan
from lightning_uq.metrics.event_errors import paired_change, sums_by_event
from lightning_uq.report import report

SETTINGS = [
    *("detector.preset=icarus", "data.val_fraction=0.05", "data.calibration_fraction=0.2"),
    *("data.cache_workers=1", "trainer.accelerator=cpu", "wandb.mode=disabled"),
    "report.enabled=false",
]
TRAININGS = {
    "nominal": [],
    "robust": ["detector.vary=2"],
    # At −2σ the loss that the calibration leaves is that of an uncorrected lifetime of 3 ms.
    "wide": ["detector.vary=2", "detector.sigma.lifetime=1.5", "detector.copies=3"],
}
OTHERS = [
    *("detector.true_recombination=birks", "detector.uncorrected_lifetime_ms=[3,1]"),
    *("detector.smearing=0.15", "detector.pull.gain=[-6,6]", "detector.pull.diffusion=[-6,6]"),
]
SHOWN = (
    *("shift", "strength", "accuracy", "accuracy_error", "accuracy_change"),
    *("accuracy_change_error", "ace", "ace_low", "ace_high", "coverage", "coverage_error"),
)


def train(task: str, settings: list[str]) -> dict[str, Run]:
    names = TRAININGS if task == "mpv" else ("nominal", "robust")
    return {name: fit(load_config(task, [*settings, *TRAININGS[name]])) for name in names}


def time_trainings(task: str, folder: Path, settings: list[str], events: int) -> None:
    """Print the CPU time of whole fits from empty caches, in the order A B B A."""
    trainings = {"nominal": [], "robust": TRAININGS["robust"]}
    seconds = dict.fromkeys(trainings, 0.0)
    with TemporaryDirectory() as scratch:
        write_events(f"{scratch}/events.h5", islice(open_events(folder / "train"), events))
        # The default split, with few events that are only tested.
        settings = [*settings, f"data.path={scratch}/events.h5", "data.test_fraction=0.02"]
        settings += ["data.val_fraction=0.02", "data.calibration_fraction=0.02"]
        # Imports and compilation belong to neither.
        fit(load_config(task, [*settings, f"output={scratch}/first", "trainer.max_steps=2"]))
        for number, name in enumerate(["nominal", "robust", "robust", "nominal"]):
            began = time.process_time()
            fit(load_config(task, [*settings, *trainings[name], f"output={scratch}/{number}"]))
            seconds[name] += (time.process_time() - began) / 2
    rows = [(name, each, each / seconds["nominal"]) for name, each in seconds.items()]
    print(tabulate(rows, ["Training", "CPU seconds", "Ratio"], floatfmt=".2f"))


def compare(runs: dict[str, Run], output: Path, pulls: list[str], others: list[str]) -> None:
    """Scan all the runs with the preset's own errors, and print the worst case within ±2σ."""
    asked = [f"detector.pull.{name}=[{','.join(pulls)}]" for name in NUISANCES]
    settings = ["detector.sigma.lifetime=0.3", "data.cache_workers=1"]
    lines = []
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
    parser.add_argument("--time", type=int, metavar="EVENTS", help="only time fits of this size")
    arguments = parser.parse_intermixed_args()
    output = arguments.output / arguments.task
    settings = [f"data.path={arguments.folder}", f"output={output}", *SETTINGS]
    settings += arguments.overrides
    if arguments.time:
        time_trainings(arguments.task, arguments.folder, settings, arguments.time)
    else:
        compare(train(arguments.task, settings), output, arguments.pulls, arguments.others)


if __name__ == "__main__":
    main()
