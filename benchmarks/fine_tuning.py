"""Fine-tuning on 100 events of a shifted detector, against the first run and a new training.

The first run trains on 300 of the bundled events. 100 others, shifted, are for fine-tuning, and the
remaining 200, shifted alike, test all three. Nothing is tuned on those.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from lightning_uq.data import Shift, open_events, sample_path, write_events
from lightning_uq.experiment import evaluate, fit, load_config

SEEDS = (0, 1, 2)
SHIFTS = {
    "energy × 0.6": Shift(energy_scale=0.6),
    "recombination, lifetime and noise": Shift(
        recombination_cm_per_mev=0.15, lifetime_ms=3, noise_mev=0.05
    ),
}


def main() -> None:
    events, rows = open_events(sample_path("multi"))[:], []
    with TemporaryDirectory() as scratch:
        first, few, test = (Path(scratch) / f"{name}.h5" for name in ("first", "few", "test"))
        write_events(first, events[:300])
        common = [f"output={scratch}/runs", "wandb.mode=disabled", "trainer.accelerator=cpu"]
        for name, shift in SHIFTS.items():
            write_events(few, map(shift, events[300:400]))
            write_events(test, map(shift, events[400:]))
            results: dict[str, list[list[float]]] = {}
            for seed in SEEDS:
                base = fit(load_config("mpv", [*common, f"seed={seed}", f"data.path={first}"]))
                new = [*common, f"seed={seed}", f"data.path={few}"]
                runs = {
                    "as it was": base,
                    "from nothing": fit(load_config("mpv", new)),
                    "fine-tuned": fit(load_config("mpv", [*new, f"init_from={base.path}"])),
                }
                for kind, run in runs.items():
                    metrics = evaluate(run, [f"data.path={test}"])
                    results.setdefault(kind, []).append([metrics["accuracy"], metrics["nll"]])
            for kind, values in results.items():
                spreads = zip(np.mean(values, axis=0), np.std(values, axis=0, ddof=1), strict=True)
                rows.append([name, kind, *(f"{mean:.3f} ± {std:.3f}" for mean, std in spreads)])
    print(tabulate(rows, ["Shift", "Network", "Accuracy", "NLL"]))


if __name__ == "__main__":
    main()
