"""Compares layers and distances by how well they flag items that no network was trained on.

python -m benchmarks.novelty.choose RUN FILE [--classes proton pion] [key=value ...]

Those are each class, for a network that is trained on FILE without it, and RUN's held-out particles
with their energy rescaled. It prints the AUROCs on validation events, and sees no other species.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from tabulate import tabulate
from torch import Tensor

from benchmarks.novelty.left_out import RESCALED, left_out_features, rescaled_features
from lightning_uq.data import PARTICLE_CLASSES
from lightning_uq.experiment import Run, load_config

SETTINGS = ["data.val_fraction=0.25", "data.test_fraction=0.01", "data.calibration_fraction=0"]
LAYERS = {
    "mpv": [
        *("round 1", "round 2", "last", "calorimetry", "round 1 + last"),
        *(f"round {n} + calorimetry" for n in (1, 2)),
    ],
    "single": ["level 0", "level 1", "pooled", "last", "pooled + last"],
}
_ITEMS = 1000


def scores(reference: Tensor, items: Tensor) -> Iterator[tuple[str, Tensor]]:
    spread = reference.std(dim=0).clamp(min=0.01)
    variance, axes = torch.linalg.eigh(reference.T.cov())
    whiten = axes / (variance + 0.01 * variance.mean()).sqrt()
    maps = {"raw": torch.eye(len(spread)), "standardised": (1 / spread).diag(), "whitened": whiten}
    for name, matrix in maps.items():
        known, new = reference @ matrix, items @ matrix
        distance, nearest = torch.cdist(new, known).topk(20, largest=False)
        yield from ((f"{name}, neighbour {k}", distance[:, k - 1]) for k in (1, 5, 20))
        # The distance from the plane through the neighbours, with a penalty for going far.
        offsets = known[nearest] - new[:, None]
        gram = offsets @ offsets.mT
        ridge = 0.1 * distance.square().mean(dim=1)[:, None, None] + 1e-9
        weights = torch.linalg.solve(gram + ridge * torch.eye(20), torch.ones(len(new), 20))
        yield f"{name}, plane", weights.sum(dim=1).rsqrt()


def aurocs(found: dict[str, np.ndarray], label: int) -> dict[tuple[str, str], float]:
    """Set the validation items of this label against the others."""
    rows = (found["val/label"] == label) | (np.arange(len(found["val/label"])) < _ITEMS)
    found = {name: each[rows] if "val/" in name else each for name, each in found.items()}
    is_unknown, is_trained = found["val/label"] == label, found["train/label"] != label
    entropy = torch.special.entr(torch.tensor(found["val/logits"]).double().softmax(1)).sum(1)
    result = {("logits", "entropy"): roc_auc_score(is_unknown, entropy)}
    for layers in LAYERS["mpv" if "val/inputs" in found else "single"]:
        train, val = (
            torch.tensor(np.hstack([found[f"{part}/{name}"] for name in layers.split(" + ")]))
            for part in ("train", "val")
        )
        for name, score in scores(train[is_trained][:8192], val):
            result[layers, name] = roc_auc_score(is_unknown, score)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("file")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--classes", nargs="*", default=PARTICLE_CLASSES, choices=PARTICLE_CLASSES)
    parser.add_argument("--output", type=Path, default=Path("runs/novelty"))
    given = parser.parse_intermixed_args()
    settings = [f"data.path={given.file}", f"output={given.output}", *SETTINGS, *given.overrides]
    config = load_config(given.run.metrics["task"], settings)
    given.output.mkdir(parents=True, exist_ok=True)
    labels = map(PARTICLE_CLASSES.index, given.classes)
    columns = [aurocs(left_out_features(config, each, given.output), each) for each in labels]
    columns.append(aurocs(rescaled_features(given.run), RESCALED))
    rows = [[*key, *(each[key] for each in columns)] for key in columns[0]]
    rows = sorted(([*row, np.mean(row[2:])] for row in rows), key=lambda row: -row[-1])
    print(tabulate(rows, ["Layers", "Score", *given.classes, "rescaled", "Mean"], floatfmt=".3f"))


if __name__ == "__main__":
    main()
