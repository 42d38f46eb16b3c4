"""The errors of the OOD figures, for Gaussian scores whose items are correlated inside events."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import expit, ndtr, ndtri

from benchmarks.known_truth import ONE_SIGMA, Row
from lightning_uq.metrics.ood import OodDetection, OodErrors

# Events, their mean items, the OOD scores' distance, and whether events hold both kinds of item.
CASES = {
    "300 + 300 events of 4": (300, 4, 1.2, False),
    "30 + 30 events of 100": (30, 100, 1.2, False),
    "100 events of 10, with both kinds": (100, 10, 1.2, True),
    "300 + 300 events of 1, AUROC 0.98": (300, 1, 3.0, False),
}


def draw(
    rng: np.random.Generator, events: int, mean_items: int, distance: float, is_mixed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's score, whether it is OOD, and its event. 64% of the variance is the event's."""
    count = events if is_mixed else 2 * events
    event = np.arange(count).repeat(rng.integers(1, 2 * mean_items, count))
    is_ood = rng.random(len(event)) < 0.3 if is_mixed else event >= events
    noise = 0.8 * rng.normal(size=count)[event] + 0.6 * rng.normal(size=len(event))
    # Two files number their events alike.
    return expit(noise + distance * is_ood), is_ood, event % events


def figures(score: np.ndarray, is_ood: np.ndarray, event: np.ndarray) -> dict[str, float]:
    detection, errors = OodDetection(max_items=len(score)), OodErrors()
    detection.update(torch.from_numpy(score), torch.from_numpy(is_ood))
    errors.update(*map(torch.from_numpy, (score, is_ood, event)))
    return detection.compute() | errors.compute()


def rows(draws: int) -> Iterator[Row]:
    for name, case in CASES.items():
        rng, distance = np.random.default_rng(0), case[2]
        found = [figures(*draw(rng, *case)) for _ in range(draws)]
        truths = {"auroc": ndtr(distance / np.sqrt(2)), "fpr95": ndtr(ndtri(0.95) - distance)}
        for key, truth in truths.items():
            covered = (abs(each[key] - truth) <= each[f"{key}_error"] for each in found)
            yield Row.of(f"ood: {key.upper()}, {name}", "coverage", ONE_SIGMA, covered)
