"""Measures how often the fitted interval of the signal strength holds the truth.

Each pseudo-experiment splits the events at random. One half builds the templates. The other is
read under a drawn detector, and thinned to a drawn signal strength, to give the observed counts.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lightning_uq.errors import InputError
from lightning_uq.runtime.progress import progress
from lightning_uq.selection.fitting.budget import Budget, Tally
from lightning_uq.selection.fitting.likelihood import Templates

STRENGTHS = (0.5, 1.5)
# The errors that an interval has: the data's, also the simulation's, and also all others.
INTERVALS = ("statistical", "with_simulation", "full")

_FEWEST_SIGNAL_EVENTS = 20


def check_enough_signal(tally: Tally) -> None:
    signal = tally.nominal[:, : tally.nominal.shape[1] // 2].sum(axis=1)
    events = tally.weight @ (signal > 0) / tally.weight.max()
    if events < _FEWEST_SIGNAL_EVENTS:
        raise InputError(
            f"pseudo-experiments need {_FEWEST_SIGNAL_EVENTS} or more events with selected signal, "
            f"in units of the heaviest event's weight, and there are {events:.3g}. Give more."
        )


def run_experiments(
    tally: Tally, draws: Sequence[csr_array], experiments: int, seed: int
) -> list[dict[str, Any]]:
    """Return a row for each kind of interval, with its coverage, mean width and mean bias.

    Args:
        tally: The events under the nominal detector and under each nuisance at ±1σ.
        draws: The same events' counts under each drawn detector. They are used in turn.
        experiments: How many to run.
        seed: The same seed gives every model the same splits and strengths.
    """
    rng, bins = np.random.default_rng(seed), tally.nominal.shape[1] // 2
    # Data have no weights, so an event is kept with a probability in proportion to its own.
    exposure = 1 / (tally.weight.max() * STRENGTHS[1])
    events, sides = len(tally.weight), chain(*tally.variations.values())
    every = [tally.nominal, *tally.members, *draws, *(side.counts for side in sides)]
    used = np.flatnonzero(sum(counts.sum(axis=1) for counts in every))
    tally, draws = tally.dense(used), [counts[used].T.tocsr() for counts in draws]
    results = np.zeros((len(INTERVALS), 3, experiments))
    for number in progress(range(experiments), label="fitting", unit="experiment"):
        strength, is_data = rng.uniform(*STRENGTHS), rng.random(events)[used] < 0.5
        lot, counts = rng.random(events)[used], draws[number % len(draws)]
        signal, background = (
            counts @ (is_data & (lot < tally.weight * exposure * rate)) for rate in (strength, 1)
        )
        observed = signal[:bins] + background[bins:]
        full = Templates.of(Budget(tally.reweighted(np.where(is_data, 0, exposure))))
        kinds = full.only(simulation=False), full.only(simulation=True), full
        for row, templates in enumerate(kinds):
            fit = templates.fit(observed[full.used])
            is_held = fit.low <= strength <= fit.high
            results[row, :, number] = is_held, fit.high - fit.low, fit.value - strength
    draw = np.arange(experiments) % len(draws)
    return [
        {
            "interval": name,
            "coverage": is_held.mean(),
            "coverage_error": _error_of_mean(is_held, draw),
            "width": width.mean(),
            "bias": miss.mean(),
            "bias_error": _error_of_mean(miss, draw),
        }
        for name, (is_held, width, miss) in zip(INTERVALS, results, strict=True)
    ]


def _error_of_mean(values: np.ndarray, draw: np.ndarray) -> float:
    """Experiments that share a detector are not independent, so each draw also counts as one."""
    residuals, draws = values - values.mean(), draw.max() + 1
    by_draw = np.square(np.bincount(draw, residuals)).sum() * draws / max(draws - 1, 1)
    return float(np.sqrt(max(by_draw, np.square(residuals).sum())) / len(values))
