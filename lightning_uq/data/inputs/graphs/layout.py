"""The column order of node and edge features. docs/mpv.md defines each feature."""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    """How a feature transforms when the image rotates, and how a network should scale it."""

    POSITION = auto()
    VECTOR = auto()
    MATRIX = auto()
    MAGNITUDE = auto()
    CODE = auto()


_WIDTHS = {Kind.POSITION: 3, Kind.VECTOR: 3, Kind.MATRIX: 9}

PAPER_RADIUS = 5
DEDX_RADII = (3, 5, 10, 30)


@dataclass(frozen=True)
class Layout:
    """Named features, in column order."""

    kinds: dict[str, Kind]

    @property
    def width(self) -> int:
        return sum(_WIDTHS.get(kind, 1) for kind in self.kinds.values())

    def column(self, name: str) -> int:
        kinds = list(self.kinds.values())[: list(self.kinds).index(name)]
        return sum(_WIDTHS.get(kind, 1) for kind in kinds)

    def columns(self, *kinds: Kind) -> list[int]:
        each = [kind for kind in self.kinds.values() for _ in range(_WIDTHS.get(kind, 1))]
        return [column for column, kind in enumerate(each) if kind in kinds]


_PAPER_NODE = {
    "centre": Kind.POSITION,
    "inertia": Kind.MATRIX,
    "axis": Kind.VECTOR,
    "voxels": Kind.MAGNITUDE,
    "energy_mean": Kind.MAGNITUDE,
    "energy_std": Kind.MAGNITUDE,
    "shape": Kind.CODE,
    "start": Kind.POSITION,
    "end": Kind.POSITION,
    "direction": Kind.VECTOR,
}
_PAPER_EDGE = {
    "source_point": Kind.POSITION,
    "target_point": Kind.POSITION,
    "unit": Kind.VECTOR,
    "gap": Kind.MAGNITUDE,
    "outer": Kind.MATRIX,
}
_MORE_NODE = ["energy", *(f"dedx_{end}_{r}" for end in ("start", "end") for r in DEDX_RADII)]
_MORE_EDGE = ["start_start", "start_end", "end_start", "end_end"]

NODE_LAYOUTS = {
    "paper": Layout(_PAPER_NODE),
    "extended": Layout(_PAPER_NODE | dict.fromkeys(_MORE_NODE, Kind.MAGNITUDE)),
}
EDGE_LAYOUTS = {
    "paper": Layout(_PAPER_EDGE),
    "extended": Layout(_PAPER_EDGE | dict.fromkeys(_MORE_EDGE, Kind.MAGNITUDE)),
}
