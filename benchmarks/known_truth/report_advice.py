"""The report's advice: how often it pays for a dearer method in vain, and finds a better one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.known_truth import Row
from benchmarks.known_truth._models import Events, Model, entry
from benchmarks.known_truth.report_verdicts import OWN_NOISE, trainings
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.findings.advice import Advice, advise
from lightning_uq.report.intervals import FALSE_ALARMS


def rows(draws: int) -> Iterator[Row]:
    found = defaultdict(list)
    for seed in range(max(draws // 4, 2)):
        for key, outcome in _outcomes(Events(20_000 + seed, 100), np.random.default_rng(seed)):
            found[key].append(np.mean(outcome))
    for (name, kind), outcomes in found.items():
        yield Row.of(name, kind, None if kind == "power" else FALSE_ALARMS, outcomes)


def _outcomes(events: Events, rng: np.random.Generator) -> Iterator[tuple]:
    """Equal methods are dealt the same trainings in several ways, each of which is a fair trial."""
    equal = trainings(events, rng, Model(), range(10))
    for methods, seeds in ((2, 5), (3, 3), (5, 2)):
        found = [_advice(rng.permutation(equal)[: methods * seeds], seeds) for _ in range(5)]
        case = f"{methods} equal methods, {seeds} seeds each"
        yield (f"A dearer one is advised: {case}", "false alarm"), [_is_dearer(x) for x in found]
        yield (f"Any is called worse: {case}", "false alarm"), [bool(x.worse) for x in found]
    twins = [events.run(Model(), OWN_NOISE) for _ in range(3)]
    yield (
        ("A dearer one is advised: 3 equal networks", "false alarm"),
        _is_dearer(_advice(twins, 1)),
    )
    better = trainings(events, rng, Model(2), range(10, 15))
    is_found = _is_dearer(_advice([*equal[:5], *better], 5))
    yield ("It is advised: 87% against 77% accurate, 5 seeds", "power"), is_found


def _advice(runs: list, seeds: int) -> Advice:
    """Each method has `seeds` of the runs, and takes one more pass than the last."""
    entries = [
        entry(*(replace(run, record={"samples": n + 1}) for run in runs[n * seeds :][:seeds]))
        for n in range(len(runs) // seeds)
    ]
    return advise(Comparison("", "", {}, entries))


def _is_dearer(advice: Advice) -> bool:
    return bool(advice.passed_over)
