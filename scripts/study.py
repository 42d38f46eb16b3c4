"""The study of docs/results.md: simulate, run every method on every task, and write the report.

Started again, it goes on where it stopped.
"""

import sys
from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path

from lightning_uq.cli import main as command

METHODS = (
    "[deterministic,naive_ensemble,bootstrap_ensemble,mc_dropout,"
    "edl_mll,edl_br,edl_brier,variational]"
)
KINDS = {"mpv": "multi", "single": "single", "segmentation": "multi"}
IMAGE_TASKS = ("single", "segmentation")
SPECIES = ("kaon", "deuteron", "pair")
SIMULATION_SEED = 1
# The overrides that still apply to finished runs.
RUNTIME_KEYS = ("trainer.accelerator", "trainer.devices", "wandb.")


@dataclass(frozen=True)
class Size:
    """How large a study is.

    Attributes:
        events: The number of events of each kind.
        shifted_events: The number tested under each shift, and simulated of each OOD species.
        settings: The overrides for each task.
        curves: For each image task, the changes that make the points of its learning curve.
        scan: The shifts to scan. By default, all are.
    """

    events: dict[str, int]
    shifted_events: int
    settings: dict[str, str]
    curves: dict[str, tuple[str, ...]]
    scan: str = ""


SIZES = {
    "cpu": Size(
        {"multi": 12_000, "single": 20_000},
        300,
        {
            "mpv": "data.val_fraction=0.05 data.test_batch_size=128 trainer.max_epochs=6",
            "single": "data.val_fraction=0.05 data.test_fraction=0.15 data.test_batch_size=16 "
            "trainer.max_steps=1950 mc_dropout.passes=10 variational.passes=5",
            "segmentation": "data.val_fraction=0.01 data.test_fraction=0.1667 "
            "data.calibration_fraction=0.01 trainer.max_steps=2400 "
            "mc_dropout.passes=10 variational.passes=5",
        },
        {
            "single": (
                "trainer.max_steps=[490,5850]",
                "data.max_train_events=3900",
                "model.filters=32 trainer.max_steps=490",
            ),
            "segmentation": (
                "trainer.max_steps=[600,9600]",
                "data.max_train_events=300 trainer.max_epochs=4 trainer.max_steps=600",
                "model.filters=32 trainer.max_steps=600",
            ),
        },
    ),
    # 80,000 events to train, 2,000 to validate, 18,000 to test, and 2,000 more for the sets.
    "paper": Size(
        {"multi": 102_000, "single": 102_000},
        2000,
        {
            task: "data.val_fraction=0.019608 data.calibration_fraction=0.019608 "
            f"data.test_fraction=0.176471 seed=[0,1,2,3,4] {own}"
            for task, own in {
                "mpv": "data.batch_size=128 trainer.max_epochs=40",
                "single": "data.batch_size=256 model.depth=5 model.blocks=2 trainer.max_epochs=40",
                "segmentation": "data.batch_size=64 model.blocks=2 "
                "model.filters=32 model.max_growth=null optim.lr=0.005 trainer.max_epochs=24",
            }.items()
        },
        dict.fromkeys(IMAGE_TASKS, ("data.max_train_events=[5000,20000]",)),
    ),
    # Only to check that every step works.
    "check": Size(
        {"multi": 24, "single": 40},
        4,
        dict.fromkeys(
            KINDS,
            "seed=0 ensemble.size=2 trainer.max_steps=2 mc_dropout.passes=2 variational.passes=2 "
            "launch.parallel=0",
        ),
        dict.fromkeys(IMAGE_TASKS, ("data.max_train_events=8",)),
        "shift.energy_scale=0.9",
    ),
}


def run(*words: object) -> None:
    print("\n$ lightning-uq", *words, file=sys.stderr, flush=True)
    if status := command(list(map(str, words))):
        sys.exit(status)


def simulated(folder: Path, kind: str, events: int, species: str | None = None) -> Path:
    path = folder / "events" / kind / f"{species or events}.h5"
    if not path.exists():
        more = ["--species", species] if species else []
        run(
            "simulate", kind, "--events", events, "--seed", SIMULATION_SEED, "--output", path, *more
        )
    return path


def study(task: str, size: Size, folder: Path, overrides: list[str]) -> None:
    kind, output = KINDS[task], folder / "methods" / task
    settings = [
        f"data.path={simulated(folder, kind, size.events[kind])}",
        f"data.cache={folder / 'cache'}",
        *(["graph.scored=vertex_primaries"] if task == "mpv" else []),
        *("seed=[0,1,2]", "ensemble.size=5", *size.settings[task].split(), *overrides),
    ]
    run("sweep", task, f"method={METHODS}", *settings, f"output={output}")

    def extra_sweep(name: str, *changes: str) -> None:
        run("sweep", task, *settings, "method=deterministic", *changes, f"output={folder / name}")

    if task != "segmentation":
        quiet = [
            "report.enabled=false",
            *(each for each in overrides if each.startswith(RUNTIME_KEYS)),
        ]
        sets = [simulated(folder, kind, size.shifted_events, species) for species in SPECIES]
        run("ood", output, *sets, *quiet, "--seeds", 1)
        run("scan", output, *quiet, *size.scan.split(), "--events", size.shifted_events)
    if task == "mpv":
        extra_sweep("paper_features", "graph.features=paper")
        extra_sweep("no_context", "model.rounds=0")
        patterns = ("methods/mpv/mpv-det*", "methods/mpv/mpv-edl_mll*", "no_context/mpv-*")
        members = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
        run("combine", *members, "--output", folder / "mixed")
    for changes in size.curves.get(task, ()):
        extra_sweep(f"learning_curve/{task}", "seed=0", "report.enabled=false", *changes.split())


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--tasks", choices=KINDS, nargs="+", default=list(KINDS))
    parser.add_argument("--output", type=Path, help="default: runs/study-SIZE")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_intermixed_args()
    home = arguments.output or Path(f"runs/study-{arguments.size}")
    for name in arguments.tasks:
        study(name, SIZES[arguments.size], home, arguments.overrides)
    run("report", home / "methods")
