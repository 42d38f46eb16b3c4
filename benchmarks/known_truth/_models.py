"""Simulated models whose true metrics are known, on events whose items are correlated."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.special import softmax

from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.report.comparison import Entry
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.results.run_folder import RunResults

CLASSES = ("a", "b", "c")
POPULATION = 1_000_000


@dataclass(frozen=True)
class Model:
    """A classifier that sees its true class shifted by `separation`, in unit Gaussian noise.

    At a `scale` of 1 its probabilities are the true posterior, so it is exactly calibrated.
    """

    separation: float = 1.5
    scale: float = 1.0


class Events:
    """A test set. An event has one true class, and 64% of its items' noise variance is shared."""

    def __init__(self, seed: int, events: int = 300, mean_items: int = 10) -> None:
        self._rng = rng = np.random.default_rng([seed, events, mean_items])
        self._sizes = rng.integers(1, 2 * mean_items, events)
        # As in a real split, the events' numbers are scattered through the file.
        self.event = np.sort(rng.choice(max(events, 4000), events, False)).repeat(self._sizes)
        self.label = rng.integers(len(CLASSES), size=events).repeat(self._sizes)
        self.energy = 10 ** rng.uniform(1, 2, events).repeat(self._sizes)
        self._noise = self._new_noise()

    def items(self, model: Model, own_noise: float = 0) -> ItemArrays:
        """A network's predictions. `own_noise` is the share of the variance that no other has."""
        noise = self._noise
        if own_noise:
            noise = np.sqrt(1 - own_noise) * noise + np.sqrt(own_noise) * self._new_noise()
        seen = model.separation * np.eye(len(CLASSES))[self.label] + noise
        probs = softmax(model.scale * model.separation * seen, axis=1)
        return ItemArrays(probs, self.label, probs.argmax(axis=1), self.event, energy=self.energy)

    def run(self, model: Model, own_noise: float = 0, seed: int = 0) -> RunResults:
        items, bootstrap = self.items(model, own_noise), PoissonBootstrap(CLASSES)
        bootstrap.add(items)
        with np.errstate(invalid="ignore", divide="ignore"):
            return RunResults(metrics_of(items) | {"seed": seed}, bootstrap.result())

    def _new_noise(self) -> np.ndarray:
        shared = self._rng.normal(size=(len(self._sizes), len(CLASSES))).repeat(self._sizes, axis=0)
        return 0.8 * shared + 0.6 * self._rng.normal(size=shared.shape)


def entry(*runs: RunResults, method: str = "deterministic") -> Entry:
    return Entry(method, method, runs)


def metrics_of(items: ItemArrays) -> dict:
    metrics = StandardMetrics(CLASSES, each_class=True)
    metrics.update(torch.from_numpy(items.probs), torch.from_numpy(items.label))
    return metrics.compute()


@cache
def population(model: Model) -> ItemArrays:
    return Events(0, POPULATION, 1).items(model)


@cache
def truth(model: Model) -> dict[str, float]:
    """The metrics on endless events. A calibration error is taken against the true posterior."""
    items, posterior = population(model), population(Model(model.separation)).probs
    rows = np.arange(len(items))
    gap = posterior[rows, items.predicted] - items.confidence

    def in_equal_counts(stated: np.ndarray, gaps: np.ndarray) -> float:
        return sum(abs(part.sum()) for part in np.array_split(gaps[stated.argsort()], 15))

    marginal = [in_equal_counts(p, q - p) for p, q in zip(items.probs.T, posterior.T, strict=True)]
    in_equal_widths = np.histogram(items.confidence, np.linspace(0, 1, 16), weights=gap)[0]
    return metrics_of(items) | {
        "overconfidence": -gap.mean(),
        "ace": in_equal_counts(items.confidence, gap) / len(rows),
        "ace_marginal": np.mean(marginal) / len(rows),
        "ece": np.abs(in_equal_widths).sum() / len(rows),
    }
