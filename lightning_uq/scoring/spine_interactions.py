"""The interactions in SPINE's HDF5 output, read many events at a time for a selection."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from lightning_uq.data.event import EVENT_IDS, UNKNOWN
from lightning_uq.data.readers.containers import container_of, open_hdf5, wrap_read_errors
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.errors import InputError
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.runtime.progress import progress
from lightning_uq.scoring.blocks import Block
from lightning_uq.scoring.spine import Product, checked_layout, is_spine, without_ruled_out
from lightning_uq.selection.definition import CLASSES
from lightning_uq.selection.energies import TRACK_MASSES
from lightning_uq.selection.interactions import (
    EventBlock,
    RecoInteractions,
    RecoParticles,
    TrueInteractions,
    rows_of,
    take,
)

_BLOCK_EVENTS, _OFFSETS_AT_A_TIME = 4096, 512
_FLAGS = {name: f"is_{name}" for name in ("fiducial", "contained", "flash_matched")}
# By product, the fields that it must have, and those that are read if it has them.
_FIELDS = {
    "reco_interactions": (("id",), (*_FLAGS.values(), "best_match_id", "best_match_overlap")),
    "reco_particles": (
        ("interaction_id", "is_primary", "pid_scores", "ke"),
        ("pid", "is_contained", "calo_ke", "csda_ke_per_pid", "mcs_ke_per_pid", "best_match_id"),
    ),
    "truth_interactions": (("id",), ("is_fiducial", "is_contained", "nu_id")),
    "truth_particles": (("id", "interaction_id", "is_primary", "pid", "ke"), ()),
    "run_info": (("run", "subrun", "event"), ()),
}

_log = logging.getLogger(__name__)


def read_interactions(
    paths: Sequence[Path], columns: Sequence[str] = (), *, only_neutrinos: bool = False
) -> Iterator[EventBlock]:
    """Yield the events of SPINE's files.

    Args:
        paths: The files.
        columns: Further fields of `reco_particles` to read.
        only_neutrinos: Whether a true interaction needs a `nu_id` to be signal.
    """
    with progress(label="selecting", unit="event") as bar:
        for number, path in enumerate(paths):
            with _opened(path) as file:
                for block in _SpineFile(file, columns, only_neutrinos).blocks(number):
                    bar.update(len(block.weight))
                    yield block


def has_neutrinos(paths: Sequence[Path]) -> bool:
    """Return whether any true interaction has a `nu_id`. Particle-gun samples have none."""
    for path in paths:
        with _opened(path) as file:
            if _has(file, "truth_interactions"):
                table = Product(file, "truth_interactions", checked_layout(file)).table
                starts = range(0, len(table), _BLOCK_EVENTS) if "nu_id" in table.dtype.names else ()
                if any((table.fields("nu_id")[n : n + _BLOCK_EVENTS] >= 0).any() for n in starts):
                    return True
    return False


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    advice = "Give SPINE's HDF5 output, or a run of the task mpv and then any files of events."
    if container_of(path) != "hdf5":
        raise InputError(f"{path} has no reconstructed interactions. {advice}")
    with wrap_read_errors(path), open_hdf5(path) as file:
        if not is_spine(file):
            raise InputError(f"it has no reconstructed interactions. {advice}")
        names = [*_FIELDS, "weight"]
        linked_files(file, ["events", *names, *(f"products/{name}" for name in names)])
        yield file


def _has(file: h5py.File, name: str) -> bool:
    return name in file or f"products/{name}" in file


class _Rows:
    """A product's rows for some events, by field. `event` is each row's event among them."""

    def __init__(self, table: np.ndarray, event: np.ndarray) -> None:
        self.fields = {name: table[name] for name in table.dtype.names or ()}
        self.event = event

    def __getitem__(self, name: str) -> np.ndarray:
        return self.fields[name]

    def flags(self) -> dict[str, np.ndarray]:
        return {name: self[field] > 0 for name, field in _FLAGS.items() if field in self.fields}

    def find(self, event: np.ndarray, ids: np.ndarray, what: str) -> np.ndarray:
        """Return the row that has each id in each event. An id of −1 gives −1."""
        rows = rows_of((self.event << 32) + self["id"], (event << 32) + ids)
        if (strays := (rows < 0) & (ids >= 0)).any():
            raise InputError(f"an event refers to the id {ids[strays][0]}, which its {what} lack")
        return np.where(ids < 0, UNKNOWN, rows)


class _SpineFile:
    def __init__(self, file: h5py.File, columns: Sequence[str], only_neutrinos: bool) -> None:
        self._file, self._layout, self._events = file, checked_layout(file), len(file["events"])
        self._columns, self._only_neutrinos = columns, only_neutrinos
        self._is_labelled = _has(file, "truth_interactions") or _has(file, "truth_particles")
        wanted = [name for name in _FIELDS if name.startswith("reco")]
        wanted += [name for name in _FIELDS if name.startswith("truth") and self._is_labelled]
        if lacking := [name for name in wanted if not _has(file, name)]:
            raise InputError(f"it has no {lacking[0]}. Let SPINE's writer keep them.")
        if not file["info"].attrs.get("complete", True):
            _log.warning(
                f"SPINE marked {file.filename} as incomplete: its job is running, or was stopped. "
                "Only the events that it has written are read."
            )
        wanted += ["run_info"] if _has(file, "run_info") else []
        self._products = {n: Product(file, n, self._layout, *_FIELDS[n][0]) for n in wanted}
        kinds = self._products["reco_particles"].table.dtype
        for name in columns:
            if name not in kinds.names or kinds[name].kind not in "biuf":
                raise InputError(f"particle_cuts names '{name}', which is no number of a particle")
        self._classes = CLASSES[: kinds["pid_scores"].shape[0]]
        self._offsets = {name: self._event_offsets(name) for name in wanted}

    def blocks(self, number: int) -> Iterator[EventBlock]:
        weight, has_matches = self._weights(), False
        for first in range(0, self._events, _BLOCK_EVENTS):
            events = range(self._events)[first : first + _BLOCK_EVENTS]
            rows = {name: self._read(name, events) for name in self._products}
            ids = {"file": np.full(len(events), number), "event": np.array(events)}
            for name, field in zip(EVENT_IDS, _FIELDS["run_info"][0], strict=True):
                ids[name] = np.full(len(events), UNKNOWN)
                if info := rows.get("run_info"):
                    ids[name][info.event] = info[field]
            reco = self._reco(rows, events)
            has_matches |= bool((reco.match >= 0).any())
            truth = self._truth(rows) if self._is_labelled else None
            yield EventBlock(
                classes=self._classes, ids=ids, weight=weight[events], reco=reco, truth=truth
            )
        sizes = [offsets[-1] for name, offsets in self._offsets.items() if "interactions" in name]
        if self._is_labelled and all(sizes) and not has_matches:
            raise InputError(
                "none of its reco_interactions has a match. Run SPINE's `match` post-processor."
            )

    def _event_offsets(self, name: str) -> np.ndarray:
        """Return each event's first row, and last the row past the end."""
        if self._layout > 1:
            # SPINE stores each in a chunk of its own, for which one read takes kilobytes of memory.
            stored, stop = self._file[f"products/{name}/event_offsets"], self._events + 1
            starts = range(0, stop, _OFFSETS_AT_A_TIME)
            return np.concatenate([stored[n : min(n + _OFFSETS_AT_A_TIME, stop)] for n in starts])
        offsets, table = np.zeros(self._events + 1, np.int64), self._file[name].id
        for first in range(0, self._events, _BLOCK_EVENTS):
            regions = self._file["events"].fields(name)[first : first + _BLOCK_EVENTS]
            for event, region in enumerate(regions, start=first):
                bounds = h5py.h5r.get_region(region, table).get_select_bounds()
                if bounds and bounds[0][0] != offsets[event]:
                    raise InputError(f"its {name} are not in the order of its events")
                offsets[event + 1] = bounds[1][0] + 1 if bounds else offsets[event]
        return offsets

    def _weights(self) -> np.ndarray:
        if not _has(self._file, "weight"):
            return np.ones(self._events)
        values = self._file["products/weight/values" if self._layout > 1 else "weight"]
        return checked_weights(values[:], self._events, "event {}".format)

    def _read(self, name: str, events: range) -> _Rows:
        product, (needed, optional) = self._products[name], _FIELDS[name]
        offsets = self._offsets[name][events.start : events.stop + 1]
        asked = [*needed, *optional, *(self._columns if name == "reco_particles" else ())]
        fields = [each for each in dict.fromkeys(asked) if each in product.table.dtype.names]
        table = product.table.fields(fields)[offsets[0] : offsets[-1]]
        rows = _Rows(table, np.repeat(np.arange(len(events)), np.diff(offsets)))
        if self._is_labelled and "best_match_id" in set(optional) - set(fields):
            rows.fields["best_match_id"] = np.concatenate(list(map(product.best_matches, events)))
        return rows

    def _reco(self, rows: dict[str, _Rows], events: range) -> RecoInteractions:
        interactions, particles = rows["reco_interactions"], rows["reco_particles"]
        match, label = np.full(len(interactions.event), UNKNOWN), np.full(len(particles.event), -1)
        true_energy = np.full(len(label), np.nan)
        if self._is_labelled:
            match, true = self._matches(rows), rows["truth_particles"]
            found = true.find(particles.event, particles["best_match_id"], "truth_particles")
            label, true_energy = take(self._label(true), found, -1), take(true["ke"], found, np.nan)
        probs, predicted = self._scores(particles, events)
        contained = particles.flags().get("contained", np.ones(len(label), bool))
        owner = interactions.find(particles.event, particles["interaction_id"], "reco_interactions")
        return RecoInteractions(
            event=interactions.event,
            id=interactions["id"],
            flags=interactions.flags(),
            match=match,
            particles=RecoParticles(
                event=particles.event,
                interaction=np.where(particles["is_primary"] > 0, owner, UNKNOWN),
                probs=probs[None],
                predicted=predicted,
                energy=self._energies(particles, contained),
                contained=contained,
                label=label,
                true_energy=true_energy,
                columns={name: particles[name] for name in self._columns},
            ),
        )

    def _matches(self, rows: dict[str, _Rows]) -> np.ndarray:
        """Of several pieces of one true interaction, only that with most overlap is its match."""
        reco, truth = rows["reco_interactions"], rows["truth_interactions"]
        match = truth.find(reco.event, reco["best_match_id"], "truth_interactions")
        order = np.argsort(-reco.fields.get("best_match_overlap", 0 * match), kind="stable")
        is_best = np.zeros(len(match), bool)
        is_best[order[np.unique(match[order], return_index=True)[1]]] = True
        return np.where(is_best, match, UNKNOWN)

    def _scores(self, particles: _Rows, events: range) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and SPINE's own decision or else the arg max."""
        scores = particles["pid_scores"][:, : len(self._classes)].astype(float)
        pid = particles.fields.get("pid", np.full(len(scores), UNKNOWN))
        is_set = ~(np.isnan(scores).all(axis=1) | (scores == UNKNOWN).all(axis=1))
        valid, event = without_ruled_out(scores[is_set], pid[is_set]), particles.event[is_set]
        Block(valid, 0 * event, lambda row: f"event {events[event[row]]}").check(self._classes)
        probs = np.zeros(scores.shape)
        probs[is_set] = valid / valid.sum(axis=1, keepdims=True)
        has_pid = (pid >= 0) & (pid < len(self._classes))
        return probs, np.select([has_pid, is_set], [pid, probs.argmax(axis=1)], UNKNOWN)

    def _energies(self, particles: _Rows, contained: np.ndarray) -> np.ndarray:
        """Follow SPINE's `ke`: range if contained, else multiple scattering, else calorimetry."""
        best, classes = particles["ke"].astype(float), len(self._classes)
        calorimetric = particles.fields.get("calo_ke", best)
        by_range, by_scattering = (
            particles.fields.get(f"{kind}_ke_per_pid", np.zeros((len(best), classes)))[:, :classes]
            for kind in ("csda", "mcs")
        )
        as_track = np.where(contained[:, None], by_range, by_scattering)
        is_track = np.isin(self._classes, list(TRACK_MASSES))
        energy = np.where(is_track, as_track, calorimetric[:, None])
        return np.where(energy > 0, energy, best[:, None])

    def _label(self, particles: _Rows) -> np.ndarray:
        return np.where(particles["pid"] < len(self._classes), particles["pid"], UNKNOWN)

    def _truth(self, rows: dict[str, _Rows]) -> TrueInteractions:
        interactions, particles = rows["truth_interactions"], rows["truth_particles"]
        flags = interactions.flags()
        if self._only_neutrinos and "nu_id" in interactions.fields:
            flags["neutrino"] = interactions["nu_id"] >= 0
        owner = interactions.find(
            particles.event, particles["interaction_id"], "truth_interactions"
        )
        primary = (particles["is_primary"] > 0) & (owner >= 0)
        return TrueInteractions(
            event=interactions.event,
            flags=flags,
            interaction=owner[primary],
            label=self._label(particles)[primary],
            energy=particles["ke"][primary].astype(float),
        )
