"""The errors and bands of `duq`, on passes whose items are correlated inside events."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from benchmarks.known_truth import ONE_SIGMA, Row
from lightning_uq.metrics import EfficiencyBands, cut_for_efficiency, interval, significance
from lightning_uq.metrics.event_errors import share_error
from lightning_uq.results.dropout import Selection, SignificanceSummary

TARGET, PASS_NOISE, TWO_SIGMA = 0.77, 0.5, 0.9545
_PASSES, _SEPARATION = 5, 1.0


@dataclass(frozen=True)
class Sample:
    """Items of two classes. Their centre is ±1 plus unit Gaussian noise, 64% of it their event's.

    Events differ in size as a log-normal does, and in their share of signal.
    """

    scores: np.ndarray
    label: np.ndarray
    event: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, events: int, mean_items: int) -> "Sample":
        sizes = np.ceil(mean_items * rng.lognormal(-0.32, 0.8, events)).astype(int)
        event = np.arange(events).repeat(sizes if mean_items > 1 else 1)
        label = (rng.random(len(event)) < rng.beta(2, 2, events)[event]).astype(int)
        noise = 0.8 * rng.normal(size=events)[event] + 0.6 * rng.normal(size=len(event))
        # The passes lie evenly about the centre, so that it is their median.
        steps = PASS_NOISE * np.linspace(-1, 1, _PASSES)[:, None]
        return cls(_SEPARATION * (2 * label - 1) + noise + steps, label, event)

    @property
    def probs(self) -> np.ndarray:
        return np.stack([expit(-self.scores), expit(self.scores)], axis=2)

    def summary(self, validation: "Sample") -> SignificanceSummary:
        is_signal = validation.label == 1
        centres = validation.scores[_PASSES // 2, is_signal]
        cuts = {TARGET: cut_for_efficiency(centres, TARGET)}
        selection = Selection(1, None, cuts, [0, 1, 2, 3], centres, validation.event[is_signal])
        summary = SignificanceSummary(("background", "signal"), "median", selection)
        summary.add(self.probs, self.label, np.arange(len(self.label)) % 3, self.event)
        return summary


def _errors(draws: int, events: int, mean_items: int) -> Iterator[Row]:
    rng, covered = np.random.default_rng(0), defaultdict(list)
    many = Sample.draw(rng, 400_000, 1)
    closure = significance(many.probs, many.label).closure()
    confidence = many.probs.mean(axis=0).max(axis=1)
    is_right = (many.scores[_PASSES // 2] > 0) == many.label

    for _ in range(draws):
        test, validation = (Sample.draw(rng, events, mean_items) for _ in range(2))
        summary = test.summary(validation)
        result, drawn = summary.result(), summary.drawn()
        (point,), (bins,) = result["working_points"], drawn["bands"].values()
        efficiency, background = ndtr(np.array([_SEPARATION, -_SEPARATION]) - point["cut"])
        counts, reliability = result["class_counts"][1], drawn["reliability"]["confidence"][1]
        in_bin = (10 * confidence).astype(int) == int(10 * reliability["stated"])
        checks = {
            "efficiency": (point, "efficiency", efficiency),
            "background efficiency": (point, "background_efficiency", background),
            "target of a cut": (point, "target", efficiency),
            "efficiency in a bin": (bins, "efficiency", efficiency),
            "accuracy": (result, "accuracy", ndtr(_SEPARATION)),
            "accuracy in a bin": (reliability, "accuracy", is_right[in_bin].mean()),
            "true count": (counts, "true", len(test.label) / 2),
        } | {
            key: (result, key, closure[key]) for key in ("calculated", "observed", "residual_mean")
        }
        for name, (found, key, truth) in checks.items():
            covered[name].append(np.mean(abs(found[key] - truth) <= found[f"{key}_error"]))
    for name, outcomes in covered.items():
        title = f"duq: {name}, {events} events of {mean_items}"
        yield Row.of(title, "coverage", ONE_SIGMA, outcomes)


def _bands(draws: int) -> Iterator[Row]:
    """Whether a band from 300 passes holds what one more pass gives."""
    rng, covered = np.random.default_rng(0), defaultdict(list)
    event = np.arange(20).repeat(15)
    for _ in range(draws):
        centres = rng.normal(size=len(event))
        noises = {
            "of events": rng.normal(size=(320, 20))[:, event],
            "common to all": rng.normal(size=(320, 1)),
        }
        for name, noise in noises.items():
            passes, more = np.split(centres + PASS_NOISE * noise, [300])
            bands = EfficiencyBands(0, [0, 1])
            bands.update(passes, np.zeros(len(event)), event)
            found, efficiency = bands.compute(), (more > 0).mean(axis=1)
            for band, title in (("pass", "per-pass"), ("correlated", "fully correlated")):
                inside = (found[f"{band}_low"] <= efficiency) & (
                    efficiency <= found[f"{band}_high"]
                )
                kind = "coverage" if band == "pass" else "conservative"
                covered[f"{title} band, noise {name}", kind, ONE_SIGMA].append(inside.mean())
        for sigmas, nominal in ((1, ONE_SIGMA), (2, TWO_SIGMA)):
            band = interval(passes[:, :1], sigmas=sigmas)
            inside = (band.low <= more[:, :1]) & (more[:, :1] <= band.high)
            covered[f"an item's {sigmas}σ band", "coverage", nominal].append(inside.mean())
    for (name, kind, nominal), outcomes in covered.items():
        yield Row.of(f"duq: {name}", kind, nominal, outcomes)


def _rare_mistakes(draws: int, events: int) -> Row:
    """The hardest case: a share of 98%, whose mistakes crowd in a few of the events."""
    rng = np.random.default_rng(0)
    items = np.ceil(100 * rng.lognormal(-0.32, 0.8, (events, 10 * draws))).astype(int)
    hits = rng.binomial(items, ndtr((2 + 0.8 * rng.normal(size=items.shape)) / 0.6))
    covered = abs(hits.sum(axis=0) / items.sum(axis=0) - ndtr(2)) <= share_error(hits, items)
    return Row.of(f"duq: a share of 98%, {events} events of 100", "coverage", ONE_SIGMA, covered)


def rows(draws: int) -> Iterator[Row]:
    yield from _errors(draws, events=20, mean_items=100)
    yield from _errors(draws, events=200, mean_items=5)
    yield from (_rare_mistakes(draws, events) for events in (20, 200))
    yield from _bands(draws)
