"""Simulations whose truth is known, which test the intervals and verdicts that the package prints.

Each public module here has a function `rows(draws)`, which gives a `Row` for each thing that it
measures. `python -m benchmarks.intervals` finds the modules and prints their rows.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

ONE_SIGMA = 0.683
Kind = Literal["coverage", "conservative", "false alarm", "power"]


@dataclass(frozen=True)
class Row:
    """How often something happened, over independent draws of a simulation.

    Attributes:
        kind: "coverage" of an interval; "conservative" for an interval or a bound that promises
            at least its nominal coverage; the "false alarm" rate of a verdict; or its "power".
        nominal: The rate that is promised. A row of power promises none.
        error: The standard error of `measured`.
    """

    name: str
    kind: Kind
    nominal: float | None
    measured: float
    error: float

    @classmethod
    def of(cls, name: str, kind: Kind, nominal: float | None, outcomes: Iterable) -> "Row":
        """Make a row from one outcome for each draw: a bool, or the share of a draw's intervals."""
        values = [float(outcome) for outcome in outcomes]
        mean = sum(values) / len(values)
        variance = sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)
        return cls(name, kind, nominal, mean, math.sqrt(variance / len(values)))

    @property
    def allowed(self) -> tuple[float, float]:
        """The range of the target: 63-75% for a 68% interval, and up to 7% for a 5% verdict."""
        if self.nominal is None:
            return 0.5, 1.0
        if self.kind == "false alarm":
            return 0.0, self.nominal + 0.02
        margin = 0.053 if self.nominal < 0.9 else 0.02
        return self.nominal - margin, self.nominal + 0.067 if self.kind == "coverage" else 1.0

    @property
    def on_target(self) -> bool:
        return self.allowed[0] <= self.measured <= self.allowed[1]

    @property
    def clearly_off_target(self) -> bool:
        """Whether the target is missed by more than twice the error of the measurement."""
        low, high = self.allowed
        return not low - 2 * self.error <= self.measured <= high + 2 * self.error
