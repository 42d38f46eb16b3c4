"""Joins the parts of a table, where some parts lack some of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_DEFAULTS = {"weight": 1.0, "valid": True}


def missing_value(name: str, dtype: np.dtype) -> Any:
    """Return what a column holds where its source has no value: NaN, or −1 for integers."""
    return _DEFAULTS.get(name, {"f": np.nan, "i": -1}.get(dtype.kind, 0))


def join_columns(
    parts: Sequence[Mapping[str, np.ndarray]], lengths: Sequence[int]
) -> dict[str, np.ndarray]:
    """Concatenate each column that any part has. `lengths` are the parts' numbers of rows."""
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        dtype = np.result_type(*{part[name].dtype for part in parts if name in part})
        pieces = [
            part[name] if name in part else np.full(rows, missing_value(name, dtype), dtype)
            for part, rows in zip(parts, lengths, strict=True)
        ]
        joined[name] = np.concatenate(pieces, dtype=dtype)
    return joined
