"""What a selection asks of an interaction, its form in YAML, and the `select` settings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from lightning_uq.data.event import PARTICLE_CLASSES
from lightning_uq.errors import InputError, nearest
from lightning_uq.runtime.settings import at_least, optional, positive, share, validated_field

PACKAGED = {path.stem: path for path in sorted(Path(__file__).parent.glob("packaged/*.yaml"))}
CLASSES = (*PARTICLE_CLASSES, "kaon")
FLAGS = ("fiducial", "contained", "flash_matched")
VARIABLES = ("visible_energy", "probability", *(f"{name}_energy" for name in CLASSES))

_KEYS = ("primaries", *FLAGS, "particle_cuts", "variable", "bins")
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_MAX_BINS, _MAX_STATES = 100, 1000


def _is_share_or_word(text: str) -> bool:
    try:
        return 0 < float(text) < 1
    except ValueError:
        return text.lower() in ("auto", "estimate", "held_out")


@dataclass
class SelectConfig:
    cut: float = optional(share(0.5))
    exposure: float | None = optional(positive(None))
    file_exposures: list[float] | None = optional(
        validated_field(None, lambda each: all(0 < x < math.inf for x in each), "numbers above 0")
    )
    observed: list[str] | None = optional(field(default=None))
    held_out: list[str] | None = optional(field(default=None))
    recalibrate: bool = optional(field(default=True))
    signal_share: str = optional(
        validated_field(
            "auto", _is_share_or_word, "auto, estimate, held_out or a fraction such as 0.005"
        )
    )
    fiducial_cm: float = optional(at_least(25.0, 0))
    containment_cm: float = optional(at_least(5.0, 0))


@dataclass(frozen=True)
class Count:
    """How many primaries of a class must have a kinetic energy of `threshold` MeV or more.

    A `max` of None sets no limit.
    """

    min: int = 0
    max: int | None = None
    threshold: float = 0.0

    @property
    def states(self) -> int:
        """How many counts must be told apart. With no `max`, all from `min` on are alike."""
        return 1 + (self.min if self.max is None else self.max)

    def __str__(self) -> str:
        if self.max is None:
            return f"{self.min} or more"
        return str(self.min) if self.min == self.max else f"{self.min} to {self.max}"


@dataclass(frozen=True)
class Selection:
    """A topology, further cuts, and the histogram to fill.

    Attributes:
        primaries: By class name. A class that is left out may have any count.
        flags: Those of `fiducial`, `contained` and `flash_matched` that an interaction must have.
        particle_cuts: By column, the lowest and highest value that each primary may have.
        variable: What is binned.
        bins: Its edges. The first and last bin also take what lies beyond them.
    """

    primaries: Mapping[str, Count]
    name: str = "selection"
    flags: tuple[str, ...] = ()
    particle_cuts: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    variable: str = "visible_energy"
    bins: tuple[float, ...] = (0, 250, 500, 750, 1000, 2000)

    @classmethod
    def from_yaml(cls, name: str, content: Mapping[str, Any]) -> Self:
        """Check the content of a YAML file, with its keys in lower case and its values as text."""
        _check_keys("", content, _KEYS)
        listed = _mapping("primaries", content.get("primaries", {}))
        _check_keys("primaries.", listed, CLASSES, "class")
        primaries = {each: _count(f"primaries.{each}", listed[each]) for each in listed}
        if all(count.min == 0 and count.max is None for count in primaries.values()):
            raise InputError(
                "the selection is empty. Under `primaries`, give a line such as "
                "`muon: {count: 1, threshold: 143.425}`."
            )
        if math.prod(count.states for count in primaries.values()) > _MAX_STATES:
            raise InputError(
                f"its counts allow over {_MAX_STATES:,} combinations. To set no limit, leave out "
                "`max`."
            )
        variable = str(content.get("variable", cls.variable)).lower()
        _check_keys("", [variable], VARIABLES, "variable")
        cuts = _mapping("particle_cuts", content.get("particle_cuts", {}))
        bins = (0.5, 0.9, 0.99, 1.0) if variable == "probability" else cls.bins
        return cls(
            primaries,
            name,
            tuple(flag for flag in FLAGS if _boolean(flag, content.get(flag, "false"))),
            {column: _limits(f"particle_cuts.{column}", cuts[column]) for column in cuts},
            variable,
            _edges(content["bins"]) if "bins" in content else bins,
        )

    @property
    def binned_class(self) -> str | None:
        """The class whose leading particle's energy is binned, if the variable is one of those."""
        name = self.variable.removesuffix("_energy")
        return name if name in CLASSES else None

    def check_classes(self, classes: Sequence[str]) -> None:
        for name in filter(None, [*self.primaries, self.binned_class]):
            if name not in classes:
                raise InputError(
                    f"the selection {self.name} names the class {name}, and the model has only "
                    f"{', '.join(classes)}. Remove it."
                )

    def describe(self) -> str:
        counts = [
            f"{name}: {count} from {count.threshold:g} MeV"
            for name, count in self.primaries.items()
        ]
        cuts = [f"{name} from {a:g} to {b:g}" for name, (a, b) in self.particle_cuts.items()]
        return "; ".join([*counts, *self.flags, *cuts])


def _check_keys(prefix: str, keys: Iterable[str], known: Sequence[str], kind: str = "key") -> None:
    for key in keys:
        if key not in known:
            raise InputError(
                f"unknown {kind} '{prefix}{key}'. Did you mean '{nearest(key, known)}'? "
                f"There are: {', '.join(known)}."
            )


def _mapping(key: str, value: Any) -> Mapping[str, Any]:
    if value != "" and not isinstance(value, Mapping):
        raise InputError(
            f"{key} must hold entries of `name: value`, with a space after each colon, "
            f"not {value!r:.60}"
        )
    return value or {}


def _number(key: str, value: Any, *, lowest: float = -math.inf, is_whole: bool = False) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (math.isfinite(number) and number >= lowest and (number.is_integer() or not is_whole)):
        wanted = "a whole number" if is_whole else "a number, with a decimal point and no unit"
        limit = f", and {lowest:g} or more" if math.isfinite(lowest) else ""
        raise InputError(f"{key} must be {wanted}{limit}, not {value!r:.60}")
    return number


def _boolean(key: str, value: Any) -> bool:
    if str(value).lower() not in _TRUE + _FALSE:
        raise InputError(f"{key} must be true or false, not {value!r:.60}")
    return str(value).lower() in _TRUE


def _count(key: str, value: Any) -> Count:
    given = dict(_mapping(key, {"count": value} if isinstance(value, str) else value))
    _check_keys(f"{key}.", given, ("count", "min", "max", "threshold"))
    threshold = _number(f"{key}.threshold", given.pop("threshold", 0), lowest=0)
    if not given or ("count" in given and len(given) > 1):
        raise InputError(f"{key} needs either `count`, or one or both of `min` and `max`")
    limits = {k: int(_number(f"{key}.{k}", v, lowest=0, is_whole=True)) for k, v in given.items()}
    least, most = limits.get("count", limits.get("min", 0)), limits.get("count", limits.get("max"))
    if most is not None and most < least:
        raise InputError(f"{key} has a `min` above its `max`, so nothing can pass")
    return Count(least, most, threshold)


def _limits(key: str, value: Any) -> tuple[float, float]:
    given = _mapping(key, value)
    _check_keys(f"{key}.", given, ("min", "max"))
    limits = {name: _number(f"{key}.{name}", each) for name, each in given.items()}
    low, high = limits.get("min", -math.inf), limits.get("max", math.inf)
    if not limits or low > high:
        raise InputError(f"{key} needs a `min`, a `max`, or both in that order of size")
    return low, high


def _edges(value: Any) -> tuple[float, ...]:
    edges = tuple(_number("bins", each) for each in value) if isinstance(value, list) else ()
    if not 2 <= len(edges) <= _MAX_BINS + 1 or any(a >= b for a, b in pairwise(edges)):
        raise InputError(
            f"bins must be a list of 2 to {_MAX_BINS + 1} rising edges, such as [0, 500, 1000], "
            f"not {value!r:.60}"
        )
    return edges
