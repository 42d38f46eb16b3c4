"""Reads `--by`, finds the column that it names, and divides that column's values into bins."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_uq.errors import InputError

ALL, MISSING = "(all)", "(missing)"
# A name, `NAME=EDGE,EDGE,…`, several of those, or a mapping from names to their edges or None.
By = str | Iterable[str] | Mapping[str, Sequence[float] | None] | None
Edges = tuple[float, ...] | None

_MOST_BINS = 30
_DEFAULT_BINS = 5
# A column of numbers with no more values than this gets a bin for each.
_FEW_VALUES = 12
_MOST_SAMPLED = 2**18
_OTHER_NAMES = {
    "ke": "kinetic_energy",
    "angle": "cos_theta",
    "costheta": "cos_theta",
    "containment": "contained",
}
_MINUS_ONE_IS_MISSING = ("contained", "run", "subrun", "event_id", "particle_id")
_GAPS = ("", "na", "n/a", "nan", "null")


def parse_by(by: By) -> dict[str, Edges]:
    """Return each name with its edges, or with None for the default bins."""
    if isinstance(by, Mapping):
        return {name: None if each is None else _edges(name, each) for name, each in by.items()}
    found: dict[str, Edges] = {}
    for word in [by] if isinstance(by, str) else by or ():
        name, has_edges, edges = (part.strip() for part in word.partition("="))
        if name in found:
            raise InputError(f"--by names '{name}' twice. Give each name once.")
        found[name] = _edges(name, edges.strip("[]()").split(",")) if has_edges else None
    return found


def _edges(name: str, given: Any) -> tuple[float, ...]:
    try:
        edges = () if isinstance(given, str) else tuple(map(float, given))
    except (TypeError, ValueError):
        edges = ()
    if not 2 <= len(edges) <= _MOST_BINS + 1 or not all(a < b for a, b in pairwise(edges)):
        raise InputError(
            f"the edges of {name} must be 2 to {_MOST_BINS + 1} rising numbers, as in "
            f"--by {name}=0,100,500,inf"
        )
    return edges


def find_column(name: str, names: Collection[str]) -> str | None:
    """Return the column of this name, else in another letter case, else under its usual name."""
    if name in names:
        return name
    lowered = {each.lower(): each for each in names}
    return lowered.get(name.lower()) or lowered.get(_OTHER_NAMES.get(name.lower(), name))


def check_columns(wanted: Iterable[str], names: Collection[str]) -> None:
    """Refuse a name of `--by` that is no column's."""
    for name in wanted:
        if not find_column(name, names):
            held = ", ".join(sorted(names)) or "none, beside the classes and the label"
            raise InputError(f"--by {name}: there is no such column. The columns are: {held}.")


@dataclass(frozen=True)
class Bin:
    """A bin's name and any edges. One that `is_optional` is shown only if it holds items."""

    name: str
    low: float | None = None
    high: float | None = None
    is_optional: bool = False


class Binning:
    """Sees a column's values as they stream past, and then chooses its bins."""

    def __init__(self, name: str, edges: Edges) -> None:
        self._name, self._edges = name, edges
        self._codes: dict[str, int] = {}
        self._distinct, self._extremes = np.zeros(0), np.zeros(0)
        # The value and weight of every `_stride`-th item, from which the quantiles come.
        self._sample, self._stride, self._seen = [np.zeros((2, 0))], 1, 0

    def add(self, column: str, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Note the values, and return them as numbers: a code for text, and NaN for a gap."""
        if values.dtype.kind in "US":
            return self._encode(values)
        numbers = values.astype(np.float64)
        if column in _MINUS_ONE_IS_MISSING:
            numbers[numbers == -1] = np.nan
        if values.dtype == np.float32 and self._edges:
            # In single precision 0.7 is a little under 0.7, and would fall below that edge.
            for edge in filter(lambda edge: abs(edge) < 1e38, self._edges):
                numbers[values == np.float32(edge)] = edge
        if len(self._distinct) <= _FEW_VALUES:
            self._distinct = np.union1d(self._distinct, numbers[~np.isnan(numbers)])
        if (finite := np.isfinite(numbers)).any():
            self._keep(np.stack([numbers[finite], weight[finite]]))
        return numbers

    def bins(self) -> list[Bin]:
        """Return the bins, once all values are added. The last is for missing values."""
        if self._codes:
            found = [Bin(name) for name in sorted(self._codes)]
        elif self._edges is None and len(self._distinct) <= _FEW_VALUES:
            found = [Bin(_text(value), value, value) for value in self._distinct.tolist()]
        else:
            edges = self._edges = self._edges or self._quantile_edges()
            found = [Bin(f"< {_text(edges[0])}", None, edges[0], is_optional=True)]
            for low, high in pairwise(edges):
                bracket = "]" if high == edges[-1] else ")"
                found.append(Bin(f"[{_text(low)}, {_text(high)}{bracket}", low, high))
            found.append(Bin(f"> {_text(edges[-1])}", edges[-1], None, is_optional=True))
        return [*found, Bin(MISSING, is_optional=True)]

    def index(self, numbers: np.ndarray) -> np.ndarray:
        """Return the place in `bins` of numbers that `add` gave. Call `bins` first."""
        if self._codes:
            ranks = np.argsort([self._codes[name] for name in sorted(self._codes)])
            place, missing = ranks[np.nan_to_num(numbers).astype(int)], len(ranks)
        elif self._edges is None:
            place, missing = self._distinct.searchsorted(numbers), len(self._distinct)
        else:
            place = np.searchsorted(self._edges, numbers, side="right")
            place[numbers == self._edges[-1]] -= 1
            missing = len(self._edges) + 1
        return np.where(np.isnan(numbers), missing, place)

    def _encode(self, values: np.ndarray) -> np.ndarray:
        if self._edges:
            raise InputError(f"{self._name} holds text, which has no edges. Give only its name.")
        texts, place = np.unique(values, return_inverse=True)
        codes = []
        for each in texts.tolist():
            text = (each.decode(errors="replace") if isinstance(each, bytes) else each).strip()
            is_gap = text.lower() in _GAPS
            codes.append(math.nan if is_gap else self._codes.setdefault(text, len(self._codes)))
            if len(self._codes) > _MOST_BINS:
                raise InputError(
                    f"{self._name} holds over {_MOST_BINS} different texts, which is too many "
                    "bins. Group them, or give numbers."
                )
        return np.array(codes, float)[place]

    def _keep(self, items: np.ndarray) -> None:
        both = np.append(self._extremes, items[0])
        self._extremes = np.array([both.min(), both.max()])
        self._sample.append(items[:, -self._seen % self._stride :: self._stride].copy())
        self._seen += items.shape[1]
        while self._seen > _MOST_SAMPLED * self._stride:
            self._sample, self._stride = [np.hstack(self._sample)[:, ::2]], 2 * self._stride

    def _quantile_edges(self) -> tuple[float, ...]:
        """Return round edges that give the bins about equal summed weights."""
        values, weight = np.hstack(self._sample)
        order = values.argsort()
        shares = (weight[order].cumsum() / weight.sum()).round(9)
        inner = values[order][shares.searchsorted(np.arange(1, _DEFAULT_BINS) / _DEFAULT_BINS)]
        exact = np.union1d(self._extremes, inner)
        gaps = np.diff(exact, prepend=-np.inf, append=np.inf)
        # A step of at most a quarter of the gap to either neighbour keeps the edges in order.
        decimals = -np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]) / 4)).astype(int)
        edges = [round(v, d) for v, d in zip(exact.tolist(), decimals.tolist(), strict=True)]
        for end, outward in ((0, -1), (-1, 1)):
            if outward * (exact[end] - edges[end]) > 0:
                edges[end] = round(edges[end] + outward * 10.0 ** -decimals[end], decimals[end])
        return tuple(map(float, edges))


def _text(value: float) -> str:
    is_short = float(short := f"{value + 0.0:.7g}") == value and "e+" not in short
    return short if is_short else f"{value:.12g}"
