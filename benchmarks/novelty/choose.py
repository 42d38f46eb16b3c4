"""Compares layers and distances by how well they flag a class that was left out of training.

python -m benchmarks.novelty.choose TASK FILE [--classes proton pion] [key=value ...]

It prints the AUROC on validation events, for each class and their mean. It sees no other species.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from tabulate import tabulate
from torch import Tensor

from benchmarks.novelty.left_out import left_out_features
from lightning_uq.data import PARTICLE_CLASSES
from lightning_uq.experiment import load_config

SETTINGS = ["data.val_fraction=0.25", "data.test_fraction=0.01", "data.calibration_fraction=0"]


def scores(reference: Tensor, items: Tensor) -> Iterator[tuple[str, Tensor]]:
    distance, nearest = torch.cdist(items, reference).topk(30, largest=False)
    for k in (1, 5, 20):
        yield f"neighbour {k}", distance[:, k - 1]
    for k in (10, 30):
        offsets = reference[nearest[:, :k]] - items[:, None]
        gram = offsets @ offsets.mT
        for ridge in (0.01, 0.1):
            # The distance from the plane through the neighbours, with a penalty for going far.
            size = gram.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None] + 1e-12
            weights = torch.linalg.solve(
                gram + ridge * size * torch.eye(k), torch.ones(len(items), k)
            )
            yield f"plane {k}, {ridge}", weights.sum(dim=1).rsqrt()
    spread = reference.std(dim=0) + 1e-6
    scaled = torch.cdist(items / spread, reference / spread)
    yield "standardised", scaled.topk(5, largest=False).values[:, -1]
    variance, axes = torch.linalg.eigh(reference.T.cov())
    whiten = axes / (variance + 0.01 * variance.mean()).sqrt()
    scaled = torch.cdist(items @ whiten, reference @ whiten)
    yield "whitened", scaled.topk(5, largest=False).values[:, -1]


def aurocs(found: dict[str, np.ndarray], label: int) -> dict[tuple[str, str], float]:
    is_unknown, is_trained = found["val/label"] == label, found["train/label"] != label
    entropy = torch.special.entr(torch.tensor(found["val/logits"]).double().softmax(1)).sum(1)
    result = {("logits", "entropy"): roc_auc_score(is_unknown, entropy)}
    layers = [name.removeprefix("val/") for name in found if name.startswith("val/")]
    for layer in (each for each in layers if each not in ("label", "event", "logits")):
        reference = torch.tensor(found[f"train/{layer}"][is_trained][:8192])
        for name, score in scores(reference, torch.tensor(found[f"val/{layer}"])):
            result[layer, name] = roc_auc_score(is_unknown, score)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["mpv", "single"])
    parser.add_argument("file")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--classes", nargs="+", default=PARTICLE_CLASSES, choices=PARTICLE_CLASSES)
    parser.add_argument("--output", type=Path, default=Path("runs/novelty"))
    given = parser.parse_intermixed_args()
    settings = [f"data.path={given.file}", f"output={given.output}", *SETTINGS, *given.overrides]
    config = load_config(given.task, settings)
    given.output.mkdir(parents=True, exist_ok=True)
    labels = map(PARTICLE_CLASSES.index, given.classes)
    columns = [aurocs(left_out_features(config, each, given.output), each) for each in labels]
    rows = [[*key, *(each[key] for each in columns)] for key in columns[0]]
    rows = sorted(([*row, np.mean(row[2:])] for row in rows), key=lambda row: -row[-1])
    print(tabulate(rows, ["Layer", "Score", *given.classes, "Mean"], floatfmt=".3f"))


if __name__ == "__main__":
    main()
