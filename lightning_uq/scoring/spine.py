"""The particle identification in SPINE's HDF5 output, in both of its layouts."""

import logging
from collections import Counter
from collections.abc import Iterator

import h5py
import numpy as np
import yaml

from lightning_uq.data.event import PARTICLE_CLASSES, UNKNOWN
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.errors import InputError
from lightning_uq.scoring.blocks import Block, PredictionFile

_RECO, _TRUTH = "reco_particles", "truth_particles"
_NEWEST_LAYOUT = 2
_BLOCK_ROWS = 2**14

_log = logging.getLogger(__name__)


def is_spine(file: h5py.File) -> bool:
    return "info" in file and "events" in file and "probs" not in file


def from_spine(file: h5py.File) -> PredictionFile:
    layout = int(file["info"].attrs.get("format_version", 1))
    if layout > _NEWEST_LAYOUT:
        raise InputError(f"SPINE's layout {layout} is newer than this release reads")
    reco, truth = (_Product(file, name, layout) for name in (_RECO, _TRUTH))
    scores = reco.table.fields("pid_scores")
    # A model without kaons still writes their column, full of zeros.
    has_kaons = any(
        (scores[first : first + _BLOCK_ROWS][:, len(PARTICLE_CLASSES) :] > 0).any()
        for first in range(0, len(reco.table), _BLOCK_ROWS)
    )
    classes = (*PARTICLE_CLASSES, "kaon") if has_kaons else PARTICLE_CLASSES
    blocks = _blocks(reco, truth, len(file["events"]), len(classes))
    return PredictionFile(classes, blocks, len(reco.table))


class _Product:
    def __init__(self, file: h5py.File, name: str, layout: int) -> None:
        self._file, self._name, self._is_flat = file, name, layout > 1
        self._home = file.get(f"products/{name}" if self._is_flat else name)
        if self._home is None:
            raise InputError(
                f"this SPINE file has no {name}. Scoring needs {_RECO} and {_TRUTH}, matched by "
                "SPINE's `match` post-processor."
            )
        self.table = self._home["fixed"] if self._is_flat else self._home

    def rows(self, event: int, *fields: str) -> np.ndarray:
        if self._is_flat:
            first, stop = self._home["event_offsets"][event : event + 2]
            return self.table.fields(list(fields))[first:stop]
        return self.table[self._file["events"][event][self._name]]

    def best_matches(self, event: int) -> np.ndarray:
        """Return the id of each row's best match, or −1."""
        if "best_match_id" in self.table.dtype.names:
            return self.rows(event, "best_match_id")["best_match_id"]
        matches = self._ragged(event) if self._is_flat else self.rows(event)["match_ids"]
        return np.array([ids[0] if len(ids) else UNKNOWN for ids in matches], np.int64)

    def _ragged(self, event: int) -> list[np.ndarray]:
        for name, pool in self._home["variables"].items():
            if "match_ids" in (fields := yaml.safe_load(pool.attrs["fields"])):
                column, place = name.replace("pool", "_var_offsets"), fields.index("match_ids")
                spans = self.rows(event, column)[column][:, place : place + 2]
                return [pool["values"][first:stop] for first, stop in spans]
        raise InputError(f"its {self._name} have no match_ids")


def _blocks(reco: _Product, truth: _Product, events: int, classes: int) -> Iterator[Block]:
    notes: Counter[str] = Counter()
    first_unset = ""
    for event in range(events):
        scores = reco.rows(event, "pid_scores")["pid_scores"].astype(np.float64)
        true = truth.rows(event, "id", "pid")
        pid_of = dict(zip(true["id"].tolist(), true["pid"].tolist(), strict=True))
        matches = reco.best_matches(event).tolist()
        if strays := set(matches) - pid_of.keys() - {UNKNOWN}:
            raise InputError(f"event {event}: the match {min(strays)} is not among its {_TRUTH}")
        label = np.array([pid_of[match] if match >= 0 else UNKNOWN for match in matches], np.int64)
        # SPINE writes NaN where it gave no scores, and its neutrino logic writes −1.
        is_unset = np.isnan(scores).all(axis=1) | (scores == UNKNOWN).all(axis=1)
        if is_unset.any() and not first_unset:
            first_unset = f"the first is event {event}, particle {is_unset.argmax()}"
        is_kaon = (label == len(PARTICLE_CLASSES)) & (classes == len(PARTICLE_CLASSES))
        notes[f"particles were left out, as SPINE gave no scores ({first_unset})"] += is_unset.sum()
        notes["kaons are not scored, as the model has no such class"] += (is_kaon & ~is_unset).sum()
        rows = np.flatnonzero(~is_unset)
        yield Block(
            scores[rows, :classes],
            np.where(is_kaon, UNKNOWN, label)[rows],
            lambda row, e=event, rows=rows: f"event {e}, particle {rows[row]}",  # type: ignore[misc]
            event=np.full(len(rows), event),
        )
    for line in format_notes(notes):
        _log.warning(f"{line}.")
