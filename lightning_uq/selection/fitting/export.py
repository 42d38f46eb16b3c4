"""Writes a selection's results for other programs: ROOT histograms, and a row per interaction."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event import EVENT_IDS
from lightning_uq.runtime.files import atomic
from lightning_uq.runtime.progress import progress
from lightning_uq.selection.fitting.budget import Budget
from lightning_uq.selection.sample import ScoredSample
from lightning_uq.selection.selector import Selector

_ROWS_AT_A_TIME = 2**16


def write_root(
    path: Path,
    selector: Selector,
    budget: Budget,
    *,
    is_labelled: bool,
    observed: np.ndarray | None,
) -> None:
    """Write a TH1D for each yield, with its statistical errors, and a TH2D for each covariance."""
    import uproot

    edges, covariances = np.array(selector.selection.bins, float), budget.covariances()
    yields = budget.yields.reshape(2, -1)
    variances = budget.statistical.diagonal().reshape(2, -1)
    histograms = {"selected": (yields.sum(axis=0), covariances["statistical"].diagonal())}
    for row, sample in enumerate(("signal", "background") if is_labelled else ()):
        histograms[sample] = yields[row], variances[row]
        for name, moves in budget.moves.items():
            for side, move in zip(("up", "down"), moves.reshape(2, 2, -1), strict=True):
                varied = (yields[row] + move[row]).clip(min=0)
                histograms[f"{sample}_{name}_{side}"] = varied, variances[row]
    if observed is not None:
        histograms["observed"] = observed, observed
    with atomic(path) as draft, uproot.recreate(draft) as file:
        for name, (values, variance) in histograms.items():
            file[name] = _histogram(name, selector.selection.variable, edges, values, variance)
        for name, covariance in covariances.items():
            file[f"covariance_{name}"] = covariance, edges, edges


def _histogram(
    name: str, variable: str, edges: np.ndarray, values: np.ndarray, variances: np.ndarray
) -> Any:
    from uproot.writing.identify import to_TAxis, to_TH1x

    centres = (edges[1:] + edges[:-1]) / 2
    return to_TH1x(
        fName=name,
        fTitle=name,
        # ROOT has an underflow and an overflow bin.
        data=np.pad(values.astype(float), 1),
        fEntries=values.sum() ** 2 / (variances.sum() or 1),
        fTsumw=values.sum(),
        fTsumw2=variances.sum(),
        fTsumwx=values @ centres,
        fTsumwx2=values @ centres**2,
        fSumw2=np.pad(variances.astype(float), 1),
        fXaxis=to_TAxis("xaxis", variable, len(values), edges[0], edges[-1], edges),
    )


def write_interactions(path: Path, selector: Selector, scored: ScoredSample) -> None:
    import pandas

    columns = dict(_columns(selector, scored))
    starts = range(0, len(scored.event), _ROWS_AT_A_TIME)
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for first in progress(starts, label="writing", unit="block"):
            part = {name: each[first : first + _ROWS_AT_A_TIME] for name, each in columns.items()}
            pandas.DataFrame(part).to_csv(file, header=not first, index=False)


def _columns(selector: Selector, scored: ScoredSample) -> Iterator[tuple[str, np.ndarray]]:
    ids: Mapping[str, np.ndarray] = scored.ids
    for name, values in ids.items():
        if name not in EVENT_IDS or (values >= 0).any():
            yield name, values[scored.event]
    probability, variable = selector.probability(scored), selector.selection.variable
    yield "interaction", scored.id
    yield "weight", scored.interaction_weight
    yield "probability", probability
    if scored.members > 1:
        total, squares = np.zeros((2, len(probability)))
        for member in range(scored.members):
            difference = selector.probability(scored, member) - probability
            total, squares = total + difference, squares + difference**2
        variance = (squares - total**2 / scored.members) / (scored.members - 1)
        yield "probability_std", np.sqrt(variance.clip(min=0)).astype(np.float32)
    yield "raw_probability", scored.raw
    yield "selected", selector.selected(scored, probability).astype(np.int8)
    yield "arg_max", (scored.arg_max & ~scored.vetoed).astype(np.int8)
    if selector.selection.particle_cuts:
        yield "vetoed", scored.vetoed.astype(np.int8)
    if scored.is_labelled:
        yield "signal", scored.is_signal.astype(np.int8)
    yield "visible_energy" if variable == "probability" else variable, scored.value.astype("f4")
    if not np.isnan(scored.interval).all():
        yield f"{variable}_low", scored.interval[:, 0]
        yield f"{variable}_high", scored.interval[:, 1]
