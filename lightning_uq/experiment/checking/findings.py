"""Turns a comparison into a physicist's words and units, and into the points of its plots."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from lightning_uq.experiment.checking.comparison import GROUPS, LEVEL, Comparison, whitening
from lightning_uq.experiment.checking.quantities import DRIFT, peak_by_drift
from lightning_uq.experiment.checking.segments import RADIUS
from lightning_uq.experiment.checking.sums import (
    DEDX_EDGES,
    ITEM_EDGES,
    NOVEL,
    UNIT_EDGES,
    Geometry,
    Sums,
)
from lightning_uq.metrics.event_errors import mean_error, share_error


@dataclass(frozen=True)
class _Shown:
    """A quantity's title and unit, and the function that brings its value into that unit."""

    title: str
    unit: str = ""
    convert: Callable[[float], float] = float


def _percent(value: float) -> float:
    return 100 * value


def _shown(geometry: Geometry) -> dict[str, _Shown]:
    length, metres = 2 * RADIUS * geometry.pitch_cm, geometry.drift_cm / 100
    return {
        "dedx": _Shown("dE/dx of minimum-ionising tracks, at half the drift", "MeV/cm", math.exp),
        "attenuation": _Shown(
            "Change of charge with drift distance", "%/m", lambda v: 100 * v / metres
        ),
        "dedx_spread": _Shown(
            "Spread of minimum-ionising dE/dx", "%", lambda v: 100 * abs(v) ** 0.5
        ),
        "heavy_dedx": _Shown("dE/dx of stopping hadrons", "× minimum-ionising", math.exp),
        "width": _Shown("Width of tracks", "mm", lambda v: max(v, 0) ** 0.5),
        "lit": _Shown("Voxels along tracks", "/cm"),
        "faintest": _Shown("Energy of a track's faintest voxels", "MeV", math.exp),
        "gaps": _Shown("Share of track segments with a gap", "%", _percent),
        "multiplicity": _Shown("Typical number of items in an event", "", math.expm1),
        "entropy": _Shown("Mean entropy", "nats"),
        "novelty": _Shown("Mean novelty_p"),
        "novel": _Shown(f"Share of items with a novelty_p up to {NOVEL:g}", "%", _percent),
        "energy": _Shown("Typical energy of an item", "MeV", math.exp),
        "track_length": _Shown("Length of clean track for each item", "cm", lambda v: length * v),
        "isolated": _Shown("Share of voxels that are isolated", "%", _percent),
        **{axis: _Shown(f"Mean {axis} of tracks", "cm") for axis in "xyz"},
    }


def quantity_rows(
    comparison: Comparison, geometry: Geometry, classes: Sequence[str]
) -> list[dict[str, Any]]:
    """Return a row for each quantity that both samples have, the most significant first."""
    shown, names, rows = _shown(geometry), comparison.data.names.tolist(), []
    errors = np.sqrt(comparison.covariance.diagonal())
    for group, (members, _) in GROUPS.items():
        for name in (each for each in members if each in names):
            place = names.index(name)
            value, difference = comparison.data.values[place], comparison.difference[place]
            if name == "features":
                if np.isfinite(difference):
                    rows.append(_row(name, group, _Shown("The network's features"), None, None))
                    rows[-1]["sigma"] = _sigma_of_features(comparison)
                continue
            pairs = [(name, shown.get(name), value, difference, errors[place])]
            if name == "probs":
                pairs = _class_pairs(comparison, classes, errors)
            for key, how, value, difference, error in pairs:
                if how and np.isfinite(difference) and max(error, abs(difference)) > 1e-7:
                    sigma = abs(difference) / max(error, 1e-7)
                    rows.append(_row(key, group, how, value, value - difference) | {"sigma": sigma})
    for row in rows:
        row["text"] = _sentence(row, geometry)
    return sorted(rows, key=lambda row: -row["sigma"])


def differences(rows: list[dict[str, Any]], comparison: Comparison) -> list[dict[str, Any]]:
    """Return the rows that stand out among so many, and the first of each group that differs."""
    if comparison.p_value >= LEVEL:
        return []
    least = -ndtri(LEVEL / 2 / len(rows))
    firsts = [
        next((row for row in rows if row["group"] == group), None)
        for group, p in comparison.p_values.items()
        if p < LEVEL
    ]
    return [row for row in rows if row["sigma"] > least or any(row is each for each in firsts)]


def expectation(sums: Sums, weights: np.ndarray | None = None) -> dict[str, float]:
    """Return the accuracy and the sets' coverage of labelled events, with weights for the parts."""
    weights = np.ones(sums.parts) if weights is None else weights
    items, found = sums["scored"] @ weights, {}
    for name, column in (("accuracy", "correct"), ("coverage", "covered")):
        found[name] = found[f"{name}_error"] = math.nan
        if column in sums.arrays and items.any():
            hits = sums[column] @ weights
            found[name] = float(hits.sum() / items.sum())
            found[f"{name}_error"] = float(share_error(hits, items, sums.effective_events))
    return found


def plot_points(
    sums: Sums, weights: np.ndarray, peak: np.ndarray, geometry: Geometry
) -> dict[str, dict[str, np.ndarray]]:
    """Return by plot a sample's `edges`, `values` and `errors`. Histograms add up to 1."""
    level, error = peak_by_drift(sums, weights, peak)
    edges = np.linspace(0, geometry.drift_cm, len(DRIFT) + 1)
    points = {"drift": {"edges": edges, "values": np.exp(level), "errors": np.exp(level) * error}}
    histograms = {
        "dedx": (DEDX_EDGES, sums["tracks"].sum(axis=2)),
        "multiplicity": (ITEM_EDGES, sums["multiplicity_bins"]),
        "shares": (np.arange(sums["probs"].shape[2] + 1), sums["probs"]),
        "entropy": (UNIT_EDGES, sums["entropy_bins"]),
        "novelty": (UNIT_EDGES, sums.arrays.get("novelty_bins")),
    }
    for name, (edges, counts) in histograms.items():
        if counts is not None and counts.any():
            counts = np.einsum("epb,p->eb", counts, weights)
            errors = mean_error(counts, counts.sum(axis=1, keepdims=True))
            values = counts.sum(axis=0) / counts.sum()
            points[name] = {"edges": edges, "values": values, "errors": errors}
    return points


def _class_pairs(comparison: Comparison, classes: Sequence[str], errors: np.ndarray) -> list[Any]:
    places = comparison.data.among(["probs"])
    columns = comparison.data.values[places], comparison.difference[places], errors[places]
    return [
        (f"share_{name}", _Shown(f"Predicted share of {name}", "%", _percent), *numbers)
        for name, *numbers in zip(classes, *columns, strict=True)
    ]


def _row(name: str, group: str, how: _Shown, data: Any, simulation: Any) -> dict[str, Any]:
    data, simulation = (None if each is None else how.convert(each) for each in (data, simulation))
    texts = {"name": name, "group": group, "title": how.title, "unit": how.unit}
    return texts | {"data": data, "simulation": simulation}


def _sigma_of_features(comparison: Comparison) -> float:
    if p := comparison.p_of(["features"]):
        return float(-ndtri(p / 2))
    places = comparison.data.among(["features"])
    difference = comparison.difference[places]
    matrix = whitening(difference, comparison.covariance[np.ix_(places, places)])
    return float(np.linalg.norm(matrix @ difference))


def _sentence(row: dict[str, Any], geometry: Geometry) -> str:
    data, simulation, sigma = row["data"], row["simulation"], f"{row['sigma']:.1f}σ"
    if data is None:
        return f"{row['title']}: their means are {sigma} apart."
    unit = f"{'' if row['unit'][:1] in ('', '%') else ' '}{row['unit']}"
    values = f"{row['title']}: {data:.3g}{unit}, against {simulation:.3g}{unit} in the simulation"
    if row["name"] == "attenuation" and data < simulation:
        lifetime = 1e4 / (simulation - data) / geometry.drift_cm_per_ms
        return f"{values} ({sigma}), as from an uncorrected lifetime of {lifetime:.3g} ms."
    if simulation > 0 and row["unit"][:1] != "%":
        return f"{values} ({data / simulation - 1:+.1%}, {sigma})."
    return f"{values} ({sigma})."
