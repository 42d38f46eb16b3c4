"""What the inputs and the message passing contribute, on events that `simulate multi` has made.

    python -m benchmarks.ablations events.h5 output_folder

Each ± is the standard deviation over resamples of the test events, of the mean over the seeds.
"""

import sys
from collections.abc import Mapping, Sequence

import h5py
import numpy as np
from tabulate import tabulate
from torch import Tensor, nn

from lightning_uq.experiment import Run, fit, load_config
from lightning_uq.networks.gnn import ParticleGNN
from lightning_uq.tasks import MultiParticle, register_task

RESAMPLES = 1000
MPV = ["graph.scored=vertex_primaries", "data.val_fraction=0.05", "trainer.max_epochs=8"]
SEGMENTATION = ["trainer.max_steps=2400", "data.test_fraction=0.1667"]


class WithoutEdges(ParticleGNN):
    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        return super().forward(nodes, edge_index[:, :0], edges[:0])


@register_task
class IsolatedParticles(MultiParticle):
    """The full depth of the mpv network, with no particle seeing another."""

    task = "mpv_isolated"

    def build_network(self) -> nn.Module:
        widths = self.node_channels, self.edge_channels, len(self.classes)
        return WithoutEdges(*widths, self.config.model)


def resampled_accuracy(runs: Sequence[Run]) -> np.ndarray:
    """Return the mean accuracy of the runs in each resample. All runs get the same resamples."""
    right = []
    for run in runs:
        with h5py.File(run.path / "predictions.h5") as file:
            label, event, predicted = (file[name][:] for name in ("label", "event", "predicted"))
        _, event = np.unique(event[label >= 0], return_inverse=True)
        right.append(np.bincount(event, (predicted == label)[label >= 0]))
    weights = np.random.default_rng(0).poisson(size=(RESAMPLES, event.max() + 1))
    return weights @ np.mean(right, axis=0) / (weights @ np.bincount(event))


def table(variants: Mapping[str, Sequence[Run]], keys: Sequence[str]) -> str:
    rows, first = [], next(iter(variants.values()))
    for name, runs in variants.items():
        seeds = [run.metrics["accuracy"] for run in runs]
        change = np.mean(seeds) - np.mean([run.metrics["accuracy"] for run in first])
        resampled = resampled_accuracy(runs)
        rows.append(
            [
                name,
                f"{np.mean(seeds):.4f} ± {resampled.std():.4f}",
                f"{np.std(seeds, ddof=1):.4f}" if len(runs) > 1 else "",
                f"{change:+.4f} ± {(resampled - resampled_accuracy(first)).std():.4f}",
                *(f"{np.mean([run.metrics[key] for run in runs]):.4f}" for key in keys),
            ]
        )
    headers = ["", "Accuracy", "Std over seeds", "Change", *keys]
    return tabulate(rows, headers, disable_numparse=True)


def main(events: str, output: str) -> None:
    def runs(task: str, seeds: int, *settings: str) -> list[Run]:
        common = [f"data.path={events}", f"output={output}", "wandb.mode=disabled", *settings]
        return [fit(load_config(task, [*common, f"seed={seed}"])) for seed in range(seeds)]

    mpv = {
        "Three rounds of message passing": runs("mpv", 3, *MPV),
        "The same depth, with no edges": runs("mpv_isolated", 3, *MPV),
        "No rounds": runs("mpv", 3, *MPV, "model.rounds=0"),
    }
    print(table(mpv, ["auroc", "nll"]), flush=True)
    segmentation = {
        "With the context channels": runs("segmentation", 1, *SEGMENTATION),
        "Energy alone": runs("segmentation", 1, *SEGMENTATION, "image.context=false"),
    }
    print(table(segmentation, ["auroc", "ace", "nll", "recall_low_energy", "recall_michel"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
