"""The report's advice: how often it pays for a dearer method in vain, and finds a better one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.known_truth import Row
from benchmarks.known_truth._models import Events, Model, entry
from benchmarks.known_truth.report_verdicts import OWN_NOISE
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.findings.advice import Advice, advise
from lightning_uq.report.intervals import FALSE_ALARMS
from lightning_uq.results.run_folder import RunResults

# As in the test split of `make sweep`.
EVENTS, RESAMPLES = 108, 300


def rows(draws: int) -> Iterator[Row]:
    found = defaultdict(list)
    for seed in range(draws):
        for key, outcome in _outcomes(Events(20_000 + seed, EVENTS), np.random.default_rng(seed)):
            found[key].append(outcome)
    for (name, kind), outcomes in found.items():
        yield Row.of(name, kind, None if kind == "power" else FALSE_ALARMS, outcomes)


def _outcomes(events: Events, rng: np.random.Generator) -> Iterator[tuple]:
    place = np.unique(events.event, return_inverse=True)[1]
    counts = rng.poisson(size=(RESAMPLES, EVENTS)).astype(float)

    def run(method: Model, seed: int, scatter: float = 1) -> RunResults:
        """A training with only its NLL resampled, since the other metrics are slow to resample."""
        shift, stretch = scatter * rng.normal(size=2) * [0.08, 0.15]
        items = events.items(Model(method.separation + shift, np.exp(stretch)), OWN_NOISE)
        nll = -np.log(items.probs[np.arange(len(items)), items.label])
        resampled = counts @ np.bincount(place, nll) / (counts @ np.bincount(place))
        summary = {"deviations": {"nll": resampled - nll.mean()}, "independent_groups": EVENTS}
        return RunResults({"nll": nll.mean(), "seed": seed}, summary)

    equal = [run(Model(), seed) for seed in range(10)]
    for methods, seeds in ((2, 5), (3, 3), (5, 2)):
        advice = _advice(equal[: methods * seeds], seeds)
        case = f"{methods} equal methods, {seeds} seeds each"
        yield (f"A dearer one is advised: {case}", "false alarm"), bool(advice.passed_over)
        yield (f"Any is called worse: {case}", "false alarm"), bool(advice.worse)
    twins = _advice([run(Model(), 0, scatter=0) for _ in range(3)], 1)
    yield ("A dearer one is advised: 3 equal networks", "false alarm"), bool(twins.passed_over)
    better = _advice([*equal[:5], *(run(Model(2), seed) for seed in range(10, 15))], 5)
    yield ("It is advised: 87% against 77% accurate, 5 seeds", "power"), bool(better.passed_over)


def _advice(runs: list[RunResults], seeds: int) -> Advice:
    """Each method has `seeds` of the runs, and takes one more pass than the last."""
    entries = [
        entry(*(replace(run, record={"samples": n + 1}) for run in runs[n * seeds :][:seeds]))
        for n in range(len(runs) // seeds)
    ]
    return advise(Comparison("", "", {}, entries))
