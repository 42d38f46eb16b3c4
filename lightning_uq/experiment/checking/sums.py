"""Reduces each event to a fixed set of sums and histograms, from which all else is computed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from lightning_uq.data.event import Event
from lightning_uq.experiment.checking.segments import RADIUS, find_segments

DEDX_EDGES = np.geomspace(0.2, 60, 97)
DRIFT_BINS = 6
# Of the entropy over its largest value, and of `novelty_p`.
UNIT_EDGES = np.linspace(0, 1, 11)
ITEM_EDGES = np.unique(np.r_[0, np.geomspace(1, 2**20, 61).round()])
NOVEL = 0.05
# Past this many, events share a row. Groups of events are as independent as events are.
_MOST_ROWS = 2039

Row = dict[str, np.ndarray]


@dataclass(frozen=True)
class Geometry:
    """The voxel size, the longest drift, and the drift distance in cm of voxels `[voxels, 3]`."""

    pitch_cm: float
    drift_cm: float
    drift_cm_per_ms: float
    distance: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Sums:
    """By name, arrays `[events, parts, …]`, each times its event's weight.

    Labelled events have a part for each true class, and a last one for all else. Unlabelled events
    have only that last part.
    """

    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        """Collect the rows of one or more events, in bounded memory."""
        kept: list[Row] = []
        for number, row in enumerate(rows):
            if number < _MOST_ROWS:
                kept.append(row)
            else:
                before = kept[number % _MOST_ROWS]
                kept[number % _MOST_ROWS] = {name: before[name] + row[name] for name in row}
        return cls({name: np.stack([row[name] for row in kept]) for name in kept[0]})

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __len__(self) -> int:
        return len(self["events"])

    @property
    def parts(self) -> int:
        return self["events"].shape[1]

    @property
    def effective_events(self) -> float:
        """How many events of equal weight are worth as much as those that are not empty."""
        return float(self["filled"].sum() ** 2 / max(self["filled_squares"].sum(), 1e-300))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)({name: each[rows] for name, each in self.arrays.items()})

    def unlabelled(self) -> Self:
        return type(self)({n: each.sum(axis=1, keepdims=True) for n, each in self.arrays.items()})

    def total(self, name: str, weights: np.ndarray | None = None) -> np.ndarray:
        """Sum over the events, and over the parts with these weights."""
        weights = np.ones(self.parts) if weights is None else weights
        return np.tensordot(weights, self[name].sum(axis=0, dtype=float), 1)


def voxel_sums(
    event: Event, geometry: Geometry, voxel_part: np.ndarray | None = None, parts: int = 1
) -> Row:
    """Return the sums that need no network. `voxel_part` has the part of each voxel."""
    voxel_part = np.zeros(len(event), int) if voxel_part is None else voxel_part
    found = find_segments(event)
    part, length = voxel_part[found.voxel], 2 * RADIUS * geometry.pitch_cm
    drift = geometry.distance(found.centre) / geometry.drift_cm
    tracks = np.zeros((parts, DRIFT_BINS, len(DEDX_EDGES) - 1))
    drift_bin = (drift * DRIFT_BINS).astype(int).clip(0, DRIFT_BINS - 1)
    np.add.at(tracks, (part, drift_bin, _bins(found.energy / length, DEDX_EDGES)), 1)
    of_segments = {
        "width": found.width * (10 * geometry.pitch_cm) ** 2,
        "lit": found.lit / length,
        "faintest": np.log(found.faintest),
        "gaps": found.has_gap,
        **dict(zip("xyz", found.centre.T * geometry.pitch_cm, strict=True)),
    }
    row = {name: np.bincount(part, each, parts) for name, each in of_segments.items()} | {
        "tracks": tracks,
        "segments": np.bincount(part, minlength=parts),
        "voxels": np.bincount(voxel_part, minlength=parts),
        "isolated": np.bincount(voxel_part[found.isolated], minlength=parts),
        "events": _of_event(1, parts),
        "filled": _of_event(len(event) > 0, parts),
    }
    row = weighted(row, event)
    return row | {"filled_squares": np.square(row["filled"])}


def item_sums(
    columns: dict[str, np.ndarray], part: np.ndarray, parts: int, *, is_new: bool = True
) -> Row:
    """Return the sums over an event's items, without its weight.

    Args:
        columns: Their `probs`, `entropy`, `energy`, `features` and perhaps `novelty_p`; and whether
            each is `scored`, `correct` and perhaps `covered` by its prediction set.
        part: The part of each item.
        parts: How many parts there are.
        is_new: False for an event that trained the network, which is surer of it than of others.
    """
    count, classes = columns["probs"].shape
    one_hot = np.eye(len(UNIT_EDGES) - 1)
    learned = {
        "new_items": np.ones(count),
        "entropy": columns["entropy"],
        "entropy_bins": one_hot[_bins(columns["entropy"] / np.log(classes), UNIT_EDGES)],
        "features": columns["features"],
    }
    if (p := columns.get("novelty_p")) is not None:
        learned |= {
            "novelty": p,
            "novel": p <= NOVEL,
            "novelty_bins": one_hot[_bins(p, UNIT_EDGES)],
        }
    values = {name: each if is_new else np.zeros_like(each) for name, each in learned.items()}
    values |= {n: columns[n] for n in ("probs", "scored", "correct", "covered") if n in columns}
    values |= {"items": np.ones(count), "energy": np.log(np.abs(columns["energy"]) + 1e-3)}
    is_in = (part == np.arange(parts)[:, None]).astype(float)
    multiplicity = np.zeros((parts, len(ITEM_EDGES) - 1))
    multiplicity[-1, _bins(np.array(count), ITEM_EDGES)] = 1
    return {
        name: is_in @ np.nan_to_num(each, posinf=0, neginf=0) for name, each in values.items()
    } | {
        "multiplicity": _of_event(np.log1p(count), parts),
        "multiplicity_bins": multiplicity,
    }


def weighted(row: Row, event: Event) -> Row:
    weight = 1.0 if event.weight is None else event.weight
    return {name: each * weight for name, each in row.items()}


def _of_event(value: float, parts: int) -> np.ndarray:
    return np.append(np.zeros(parts - 1), value)


def _bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The first and the last bin take all that lies beyond them."""
    return edges[1:-1].searchsorted(values, side="right")
