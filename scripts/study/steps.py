"""The commands that make up the study."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_uq.cli import main as command
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.runtime.files import write_text
from scripts.study.no_edges import IsolatedParticles
from scripts.study.sizes import KINDS, Size

# These read the deterministic networks, or average several networks, and so get every seed.
SHARED_METHODS = "[deterministic,naive_ensemble,bootstrap_ensemble]"
OTHER_METHODS = "[edl_mll,edl_br,edl_brier,variational,swag,mc_dropout,laplace]"
SPECIES = ("deuteron", "kaon", "pair")
SIMULATION_SEED = 1
SELECTION = "1muNp"
# The overrides that still apply to finished runs.
RUNTIME_KEYS = ("trainer.accelerator", "trainer.devices", "wandb.")


@dataclass(frozen=True)
class Study:
    """Writes under `folder`: `methods/TASK`, `variants/TASK/NAME`, `detector` and `selection`."""

    size: Size
    folder: Path
    overrides: Sequence[str]

    def run(self, tasks: Sequence[str]) -> None:
        for task in tasks:
            self._methods(task)
            self._variants(task)
            if task == "mpv":
                self._detector()
        _run("report", self.folder / "methods")

    def _methods(self, task: str) -> None:
        output, size = self.folder / "methods" / task, self.size
        self._sweep(task, output, f"method={SHARED_METHODS}")
        self._sweep(task, output, f"method={OTHER_METHODS}", f"seed={size.seeds}")
        if task != "segmentation":
            sets = [self._simulated(task, size.unknown_events, species) for species in SPECIES]
            self._test("ood", output, *sets, "--seeds", 1)
            self._test("scan", output, *size.shifts.split(), "--events", size.scanned_events)

    def _variants(self, task: str) -> None:
        variants = {}
        if task == "mpv":
            variants["paper_features"] = f"seed={self.size.seeds} graph.features=paper"
            variants["no_edges"] = f"seed={self.size.seeds} task={IsolatedParticles.task}"
        else:
            variants["longer"] = f"seed=0 {self.size.longer[task]}"
        if task == "segmentation":
            variants["energy_alone"] = f"seed={self.size.seeds} image.context=false"
        for name, changes in variants.items():
            output = self.folder / "variants" / task / name
            self._sweep(task, output, "method=deterministic", *changes.split())

    def _detector(self) -> None:
        output, size = self.folder / "detector", self.size
        trainings = "detector.preset=icarus", "detector.vary=[0,2]", "seed=0"
        self._sweep("mpv", output, "method=deterministic", *trainings)
        self._test("scan", output, *size.nuisances.split(), "--events", size.scanned_events)
        if size.pseudo_experiments:
            self._test("pseudo-experiments", output, SELECTION, *size.pseudo_experiments.split())
        _run("report", output)

    def _sweep(self, task: str, output: Path, *changes: str) -> None:
        """Of two values for one setting the later holds, so the user's own come last."""
        _run(
            "sweep",
            task,
            f"data.path={self._simulated(task, self.size.events[KINDS[task]])}",
            f"data.cache={self.folder / 'cache'}",
            *(["graph.scored=vertex_primaries"] if task == "mpv" else []),
            *self.size.settings[task].split(),
            *changes,
            *self.overrides,
            "report.enabled=false",
            f"output={output}",
        )

    def _test(self, name: str, output: Path, *words: object) -> None:
        """Run a command on a folder's finished runs, unless these runs have had it already."""
        runs = sorted(path.parent.name for path in output.glob("*/run.json"))
        done = output / f".{name}-{digest_of([runs, list(map(str, words))])}"
        if not done.exists():
            kept = [each for each in self.overrides if each.startswith(RUNTIME_KEYS)]
            _run(name, output, *words, *kept, "report.enabled=false")
            write_text(done, "")

    def _simulated(self, task: str, events: int, species: str | None = None) -> Path:
        kind = KINDS[task]
        path = self.folder / "events" / kind / f"{species or events}.h5"
        if not path.exists():
            flags = ["--events", events, "--seed", SIMULATION_SEED, "--output", path]
            _run("simulate", kind, *flags, *(["--species", species] if species else []))
        return path


def _run(*words: object) -> None:
    print("\n$ lightning-uq", *words, file=sys.stderr, flush=True)
    if status := command(list(map(str, words))):
        sys.exit(status)
