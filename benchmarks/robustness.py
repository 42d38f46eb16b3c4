"""Robust training beside nominal training with the `icarus` preset: its cost, and what it buys.

python -m benchmarks.robustness TASK FOLDER [--pulls -2 2] [--trainings-only] [key=value ...]

FOLDER has the events, under `train/` and `test/`. Finished trainings and points are not done again.
"""

import argparse
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from lightning_uq.data import open_events, write_events
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import Run, fit, load_config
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--output", type=Path, default=Path("runs/robustness"))
    arguments = parser.parse_intermixed_args()
    train(arguments.task, arguments.folder, arguments.output / arguments.task, arguments.overrides)


if __name__ == "__main__":
    main()
