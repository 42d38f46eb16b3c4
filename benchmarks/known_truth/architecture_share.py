"""The error of `combine`'s `architecture_share`, for networks whose variances are planted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.known_truth import ONE_SIGMA, Row
from lightning_uq.experiment.evaluation.mixture import Structure
from lightning_uq.experiment.runs import Mixture
from lightning_uq.metrics.disagreement import Design, disagreement, summed_distances

_EVENTS, _ITEMS, _STEP = 60, 4, 0.02


@dataclass(frozen=True)
class Networks:
    """Two architectures. A seed moves a network along a few patterns, which events share.

    Attributes:
        seeds: The seeds of each architecture. Networks of one seed share half their variance.
        share: The true `architecture_share`.
        patterns: With few, the result depends on the luck of the seeds, however many the events.
        scatters: The relative variance of each architecture's seeds.
        has_outliers: Whether one seed in five has nine times the variance of the others.
    """

    seeds: tuple[Sequence[int], Sequence[int]]
    share: float = 0
    patterns: int = 5
    scatters: tuple[float, float] = (1, 1)
    has_outliers: bool = False

    def structure(self, rng: np.random.Generator) -> dict:
        architectures = np.repeat([0, 1], [len(each) for each in self.seeds])
        seeds, event = np.concatenate(self.seeds), np.arange(_EVENTS).repeat(_ITEMS)
        of_events = 0.8 * rng.normal(size=(self.patterns, _EVENTS))[:, event]
        patterns = of_events + 0.6 * rng.normal(size=of_events.shape)
        common, own = rng.normal(size=(2, seeds.max() + len(seeds), self.patterns))
        variance = np.take(self.scatters, architectures) / np.mean(self.scatters) / self.patterns
        if self.has_outliers:
            variance *= np.where(rng.random(len(seeds)) < 0.2, 9, 1) / 2.6
        moves = (common[seeds] + own[: len(seeds)]) * np.sqrt(variance / 2)[:, None]
        moves[:, 0] += architectures * np.sqrt(2 * self.share / (1 - self.share))
        first = torch.from_numpy(0.5 + _STEP * moves @ patterns)
        samples = torch.stack([first, 1 - first], dim=2)

        configs = [SimpleNamespace(seed=seed) for seed in seeds]
        structure = Structure(Mixture(configs, [], architectures))
        batch = SimpleNamespace(
            weight=None,
            label=torch.zeros(len(event)),
            event=torch.from_numpy(event),
            extras=disagreement(samples, Design(architectures, seeds)),
            distances=summed_distances(samples)[None],
        )
        structure.add(batch)
        return structure.result()


FIVE_AND_TWO, FIVE_AND_ONE = (range(5), (5, 6)), (range(5), (5,))
CASES = {
    "5 + 2 seeds, alike": Networks(FIVE_AND_TWO),
    "5 + 2 seeds, alike, 100 patterns": Networks(FIVE_AND_TWO, patterns=100),
    "5 + 2 seeds, alike, outliers": Networks(FIVE_AND_TWO, has_outliers=True),
    "5 + 2 seeds, the two scatter more": Networks(FIVE_AND_TWO, patterns=100, scatters=(1, 5)),
    "5 + 1 seeds, alike, outliers": Networks(FIVE_AND_ONE, has_outliers=True),
    "2 + 2 shared seeds, alike": Networks((range(2), range(2))),
    "5 + 5 shared seeds, alike": Networks((range(5), range(5))),
    "5 + 2 seeds, share 0.5": Networks(FIVE_AND_TWO, 0.5),
    "5 + 1 seeds, share 0.5": Networks(FIVE_AND_ONE, 0.5),
    "2 + 2 shared seeds, share 0.5": Networks((range(2), range(2)), 0.5),
    "5 + 5 shared seeds, share 0.5": Networks((range(5), range(5)), 0.5),
    "3 + 3 shared seeds, share 0.9": Networks((range(3), range(3)), 0.9),
}


def measured(networks: Networks, draws: int) -> np.ndarray:
    """`[2, draws]`: the share and its error."""
    rng = np.random.default_rng(0)
    found = [networks.structure(rng) for _ in range(draws)]
    return np.array([(x["architecture_share"], x["architecture_share_error"]) for x in found]).T


def rows(draws: int) -> Iterator[Row]:
    for name, networks in CASES.items():
        share, error = measured(networks, draws)
        covered = np.abs(share - networks.share) <= error
        yield Row.of(f"combine: architecture_share, {name}", "conservative", ONE_SIGMA, covered)
    share, error = measured(CASES["3 + 3 shared seeds, share 0.9"], draws)
    yield Row.of("combine: a share of 0.9 is two errors above 0", "power", None, share > 2 * error)
