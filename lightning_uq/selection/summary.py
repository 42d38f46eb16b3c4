"""A selection's results as plain numbers, for `--json`, the report and W&B."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from lightning_uq.metrics.weights import effective_size
from lightning_uq.selection.calibration import reliability
from lightning_uq.selection.fitting.budget import TOTAL, Budget, Tally, count_by_event
from lightning_uq.selection.fitting.likelihood import Templates
from lightning_uq.selection.sample import ScoredSample
from lightning_uq.selection.selector import Selector

_CUTS = (0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999)


def summarise(
    selector: Selector, scored: ScoredSample, budget: Budget, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the keys that docs/selection.md lists. Those that need truth are None without it."""
    selection, weight = selector.selection, scored.interaction_weight
    probability, held_out = selector.probability(scored), selector.recalibration.held_out
    signal, background = budget.yields.reshape(2, -1)
    covariances = budget.covariances()
    result = {
        "selection": selection.name,
        "definition": selection.describe(),
        "events": len(scored.weight),
        "effective_events": effective_size(scored.weight),
        "interactions": len(weight),
        "members": scored.members,
        "expected": weight @ probability,
        "expected_error": selector.recalibration.error_of_sum(scored),
        "raw_expected": weight @ scored.raw,
        "signal_share": selector.recalibration.signal_share,
        "held_out_signal": int(held_out.label.sum()) if held_out else None,
        "cut": selector.cut,
        "selected": budget.yields.sum(),
        "selected_error": np.sqrt(covariances[TOTAL].sum().clip(min=0)),
        "variable": selection.variable,
        "bins": list(selection.bins),
        "yields": signal + background,
        "covariance": covariances,
        "model_scatter": budget.model_scatter(),
        "shifts": _shifts(budget),
        "arg_max": _performance(scored, scored.arg_max & ~scored.vetoed),
        "energy_intervals": _energy_intervals(selector, scored, classes),
    }
    from_truth: dict[str, Any] = {
        "signal": budget.signal,
        "reconstructed_signal": weight @ scored.is_signal,
        "signal_yields": signal,
        "background_yields": background,
        "cuts": [
            {"cut": cut} | _performance(scored, (probability >= cut) & ~scored.vetoed)
            for cut in sorted({*_CUTS, selector.cut})
        ],
        "reliability": reliability(probability, scored),
        "raw_reliability": reliability(scored.raw, scored),
    }
    from_truth |= efficiency_and_purity(budget)
    return result | (from_truth if scored.is_labelled else dict.fromkeys(from_truth))


def efficiency_and_purity(budget: Budget) -> dict[str, Any]:
    """Return each with its total `_error`, and with its `_budget` of errors by source."""
    found: dict[str, Any] = {}
    for name in ("efficiency", "purity"):
        value, errors = budget.ratio(name)
        found |= {name: value, f"{name}_error": errors.get(TOTAL), f"{name}_budget": errors}
    return found


def fitted(templates: Templates, observed: np.ndarray) -> dict[str, Any]:
    """Return the signal strength and its interval, for counts in each of the selection's bins."""
    counts = observed[templates.used]
    statistical = templates.only(simulation=False).fit(counts)
    ends = {"statistical_low": statistical.low, "statistical_high": statistical.high}
    return asdict(templates.fit(counts)) | ends


def _performance(scored: ScoredSample, selected: np.ndarray) -> dict[str, Any]:
    counts = count_by_event(scored, selected, scored.value, (0, 1))
    budget = Budget(Tally(scored.weight, scored.true_signal, counts, [], {}))
    found: dict[str, Any] = {"selected": budget.yields.sum()}
    for name in ("efficiency", "purity"):
        value, errors = budget.ratio(name) if scored.is_labelled else (None, {})
        found |= {name: value, f"{name}_error": errors.get(TOTAL)}
    return found


def _shifts(budget: Budget) -> list[dict[str, Any]]:
    """Return what each variation does to the number of selected interactions."""
    return [
        {
            "nuisance": name,
            "pull": pull,
            "measured": shift.measured.sum(),
            "noise": np.sqrt(shift.noise.sum().clip(min=0)),
            "counted": shift.resolved.sum(),
            "is_resolved": bool(shift.resolved.any()),
        }
        for name, sides in budget.shifts.items()
        for pull, shift in zip((1, -1), sides, strict=False)
    ]


def _energy_intervals(
    selector: Selector, scored: ScoredSample, classes: Sequence[str]
) -> list[dict[str, Any]]:
    if not (intervals := selector.scorer.intervals):
        return []
    rows = []
    for kind, is_contained in np.ndindex(len(classes), 2):
        limits = intervals.limits[kind, is_contained]
        events, held = scored.energy_coverage[kind, is_contained]
        low, high = np.exp(limits) if is_contained else limits
        if events or np.isfinite(limits).all():
            rows.append(
                {"class": classes[kind], "contained": bool(is_contained), "level": intervals.level}
                | {"low": low, "high": high, "events": events}
                | {"coverage": held / events if events else None}
            )
    return rows
