"""On a run's real predictions: the coverage over many splits, and a planted temperature.

python -m benchmarks.calibration RUN/predictions.h5
"""

import sys

import h5py
import numpy as np
from scipy.special import softmax
from tabulate import tabulate

from lightning_uq.calibration import fit_conformal, fit_temperature
from lightning_uq.calibration.coverage import Coverage
from lightning_uq.calibration.fitted import KINDS

SPLITS, CALIBRATION_EVENTS, PLANTED = 200, 400, 2.0


def main(path: str) -> None:
    with h5py.File(path) as file:
        scored, classes = file["label"][:] >= 0, list(file.attrs["classes"])
        probs, label, event = (file[name][:][scored] for name in ("probs", "label", "event"))
    _, event = np.unique(event, return_inverse=True)
    rng, rows = np.random.default_rng(0), []
    for kind, (score, per_class) in KINDS.items():
        results = []
        for _ in range(SPLITS):
            fits = (rng.permutation(event.max() + 1) < CALIBRATION_EVENTS)[event]
            noise = rng.random(len(label))
            options = {"score": score, "per_class": per_class, "event": event[fits]}
            sets = fit_conformal(probs[fits], label[fits], noise=noise[fits], **options)
            coverage = Coverage(classes)
            coverage.add(sets(probs[~fits], noise[~fits]), label[~fits], event[~fits])
            results.append(coverage.result())
        keys = ["coverage", "size", *(f"coverage_{name}" for name in classes)]
        rows.append([kind, *(np.mean([each[key] for each in results]) for key in keys)])
    print(f"{event.max() + 1:,} events, {len(label):,} items, {SPLITS} splits")
    print(tabulate(rows, ["90% sets", "Coverage", "Size", *classes], floatfmt=".3f"))

    kinds = {"Gaussian": 2 * rng.normal(size=probs.shape), "The run's": np.log(probs.clip(1e-15))}
    for name, logits in kinds.items():
        # Labels drawn from the probabilities make those calibrated, whatever the model.
        drawn = ((logits + rng.gumbel(size=logits.shape)).argmax(axis=1) for _ in range(SPLITS))
        found = [fit_temperature(softmax(PLANTED * logits, 1), each).temperature for each in drawn]
        print(f"{name} logits: planted {PLANTED}, found {np.mean(found):.3f} ± {np.std(found):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
