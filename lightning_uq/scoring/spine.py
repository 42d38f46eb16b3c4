"""The particle identification in SPINE's HDF5 output, in both of its layouts."""

import logging
from collections import Counter
from collections.abc import Iterator

import h5py
import numpy as np
import yaml

from lightning_uq.data.event import PARTICLE_CLASSES, UNKNOWN
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.errors import InputError
from lightning_uq.metrics.base import SUM_TOLERANCE
from lightning_uq.scoring.blocks import Block, PredictionFile

_RECO, _TRUTH = "reco_particles", "truth_particles"
_NEWEST_LAYOUT = 2
_BLOCK_ROWS = 2**14
_RULED_OUT = -1
_NOTES = {
    "ruled_out": "particles have a class that SPINE's post-processing ruled out with a score of "
    "-1. That is read as 0, and their other scores are scaled to add up to 1",
    "zero": "particles have a score of 0 for their true class, as `shape_logic` and "
    "`neutrino_logic` can leave it. They weigh heavily in the NLL",
    "other_pid": "particles have a `pid` that is not their highest score, as after "
    "`particle_threshold`. The metrics use the scores",
    "invalid": "particles are marked as not valid, as by `topology_threshold`, and are scored too",
    "kaon": "kaons are not scored, as the model has no such class",
}

_log = logging.getLogger(__name__)


def is_spine(file: h5py.File) -> bool:
    return "info" in file and "events" in file and "probs" not in file


def checked_layout(file: h5py.File) -> int:
    layout = int(file["info"].attrs.get("format_version", 1))
    if layout > _NEWEST_LAYOUT:
        raise InputError(f"SPINE's layout {layout} is newer than this release reads")
    return layout


def from_spine(file: h5py.File) -> PredictionFile:
    layout = checked_layout(file)
    linked_files(file, ["events", _RECO, _TRUTH, f"products/{_RECO}", f"products/{_TRUTH}"])
    if not file["info"].attrs.get("complete", True):
        _log.warning(
            f"SPINE marked {file.filename} as incomplete: its job is running, or was stopped. "
            "Only the events that it has written are scored."
        )
    reco = Product(file, _RECO, layout, "pid_scores")
    truth = Product(file, _TRUTH, layout, "id", "pid")
    scores = reco.table.fields("pid_scores")
    # A model without kaons still writes their column, full of zeros.
    has_kaons = any(
        (scores[first : first + _BLOCK_ROWS][:, len(PARTICLE_CLASSES) :] > 0).any()
        for first in range(0, len(reco.table), _BLOCK_ROWS)
    )
    classes = (*PARTICLE_CLASSES, "kaon") if has_kaons else PARTICLE_CLASSES
    blocks = _blocks(reco, truth, len(file["events"]), len(classes))
    return PredictionFile(classes, blocks, len(reco.table))


class Product:
    """One of SPINE's tables of objects, in either layout."""

    def __init__(self, file: h5py.File, name: str, layout: int, *needed: str) -> None:
        self._file, self._name, self._is_flat = file, name, layout > 1
        self._home = file.get(f"products/{name}" if self._is_flat else name)
        if self._home is None:
            raise InputError(
                f"this SPINE file has no {name}. Scoring needs {_RECO} and {_TRUTH}, matched by "
                "SPINE's `match` post-processor."
            )
        self.table = self._home["fixed"] if self._is_flat else self._home
        if lacking := [field for field in needed if field not in self.table.dtype.names]:
            raise InputError(f"its {name} have no {lacking[0]}. Let SPINE's writer keep that.")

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


def _blocks(reco: Product, truth: Product, events: int, classes: int) -> Iterator[Block]:
    notes: Counter[str] = Counter()
    first_unset, has_matches = "", False
    marks = [name for name in ("pid", "is_valid") if name in reco.table.dtype.names]
    for event in range(events):
        found = reco.rows(event, "pid_scores", *marks)
        label, has_match = _labels(reco, truth, event)
        has_matches |= has_match
        # SPINE writes NaN where it gave no scores, or where `shape_logic` left no class.
        scores = found["pid_scores"].astype(np.float64)
        is_unset = np.isnan(scores).all(axis=1) | (scores == UNKNOWN).all(axis=1)
        if is_unset.any() and not first_unset:
            first_unset = f"the first is event {event}, particle {is_unset.argmax()}"
        notes[f"particles were left out, as SPINE gave no scores ({first_unset})"] += is_unset.sum()
        rows = np.flatnonzero(~is_unset)
        found, scores, label = found[rows], scores[rows, :classes], label[rows]
        pid = found["pid"] if "pid" in marks else np.full(len(rows), UNKNOWN)
        is_kaon = (label == len(PARTICLE_CLASSES)) & (classes == len(PARTICLE_CLASSES))
        label = np.where(is_kaon, UNKNOWN, label)
        counted = {"kaon": is_kaon, "ruled_out": (scores == _RULED_OUT).any(axis=1)}
        scores = without_ruled_out(scores, pid)
        counted["zero"] = (scores == 0) & (label[:, None] == np.arange(classes))
        counted["other_pid"] = (pid >= 0) & (pid != scores.argmax(axis=1))
        if "is_valid" in marks:
            counted["invalid"] = found["is_valid"] == 0
        notes.update({_NOTES[name]: int(mask.sum()) for name, mask in counted.items()})
        yield Block(
            scores,
            label,
            lambda row, e=event, rows=rows: f"event {e}, particle {rows[row]}",  # type: ignore[misc]
            event=np.full(len(rows), event),
        )
    for line in format_notes(notes):
        _log.warning(f"{line}.")
    if len(reco.table) and not has_matches:
        raise InputError(f"none of its {_RECO} has a match. Run SPINE's `match` post-processor.")


def _labels(reco: Product, truth: Product, event: int) -> tuple[np.ndarray, bool]:
    """Return the true class of each reconstructed particle or −1, and whether any has a match."""
    true = truth.rows(event, "id", "pid")
    pid_of = dict(zip(true["id"].tolist(), true["pid"].tolist(), strict=True))
    matches = reco.best_matches(event).tolist()
    if strays := set(matches) - pid_of.keys() - {UNKNOWN}:
        raise InputError(f"event {event}: the match {min(strays)} is not among its {_TRUTH}")
    label = np.array([pid_of[match] if match >= 0 else UNKNOWN for match in matches], np.int64)
    return label, any(match >= 0 for match in matches)


def without_ruled_out(scores: np.ndarray, pid: np.ndarray) -> np.ndarray:
    """Give the classes that `neutrino_logic` ruled out a probability of 0, and renormalise."""
    is_out = scores == _RULED_OUT
    rows, scores = is_out.any(axis=1), np.where(is_out, 0, scores)
    # Where the ruled-out class had all the probability, SPINE's own choice takes it.
    is_empty = rows & ~scores.any(axis=1)
    scores[is_empty] = pid[is_empty, None] == np.arange(scores.shape[1])
    total = scores.sum(axis=1, keepdims=True)
    # What is left of a softmax adds up to 1 at most. Any other row stays, and is refused.
    is_scaled = rows[:, None] & (total > 0) & (total <= 1 + SUM_TOLERANCE)
    return np.divide(scores, total, out=scores, where=is_scaled)
