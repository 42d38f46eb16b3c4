"""Gives a run its reference set and novelty p-values, from a bounded number of its events."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_uq.calibration.novelty import HeldOutDistances, Novelty, ReferenceSet
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.checkpoint import LoopCheckpoint
from lightning_uq.experiment.evaluation.inference import item_arrays
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.launch.devices import this_device
from lightning_uq.experiment.runs import Model, save_novelty
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.results.displays import display_of
from lightning_uq.results.run_folder import NOVEL_EVENTS
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import write_json
from lightning_uq.runtime.progress import progress

# At most 4 MB, at the usual widths.
_REFERENCE_ITEMS, _REFERENCE_VALUES = 8192, 2**20
# Every voxel is compared with the whole set, and they are many.
_REFERENCE_VOXELS = 2048
_ITEMS_OF_AN_EVENT = 32
_HELD_OUT_EVENTS = 2000
# The report draws so many events, from among those that hold so many items.
_DRAWN_EVENTS, _SEARCHED_EVENTS, _SEARCHED_ITEMS = 3, 1000, 200_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureSample:
    """Some labelled items of each event. One `stands_for` so many of its event's items."""

    features: np.ndarray
    event: np.ndarray
    weight: np.ndarray
    stands_for: np.ndarray


def add_novelty(
    folder: Path, config: Config, model: Model, data: EventDataModule, resume: Path | None = None
) -> Novelty | None:
    """Save a run's novelty and most novel test events in its folder. Call it on every rank.

    If it is killed, the next call goes on from its last checkpoint in the folder `resume`.
    """
    is_zero = ranks.is_global_zero()
    checkpoint = LoopCheckpoint(config, resume / "novelty.pt") if resume and is_zero else None
    tested = data.shifted(config.shift)
    if (novelty := fit_run_novelty(config, model, data, checkpoint)) and is_zero:
        save_novelty(novelty, folder)
        displays = most_novel_events(config, model, novelty, tested, checkpoint=checkpoint)
        write_json(folder / NOVEL_EVENTS, {"displays": displays}, indent=None)
    return novelty


def fit_run_novelty(
    config: Config, model: Model, data: EventDataModule, checkpoint: LoopCheckpoint | None = None
) -> Novelty | None:
    """Return the novelty on every rank, or None with a warning if the features cannot be had.

    Rank 0 works alone, so that the number of ranks changes nothing.
    """
    novelty = None
    if ranks.is_global_zero():
        try:
            with module_alone(config, model) as module:
                reference = _reference_set(module, data, checkpoint)
                parts = data.split.calibration, data.split.val
                found = held_out_distances(module, reference, data, *parts, checkpoint=checkpoint)
                novelty = Novelty(reference, found)
        except InputError as error:
            _log.warning(f"This run has no novelty_p, since {error}")
    return ranks.broadcast(novelty)


@contextmanager
def module_alone(config: Config, model: Model) -> Iterator[Any]:
    """Give the module on this rank's device, for batches that no other rank shares."""
    with ranks.alone():
        yield build_module(config, model).to(this_device(config))


def held_out_distances(
    module: Any,
    reference: ReferenceSet,
    data: EventDataModule,
    *parts: np.ndarray,
    checkpoint: LoopCheckpoint | None = None,
) -> HeldOutDistances:
    """Measure random events of the first part of a split, and of the next while they are few."""
    samples, room = [], _HELD_OUT_EVENTS
    for part in parts:
        if len(events := random_events(data, part, room)):
            loader = data.held_out(part, only=events)
            samples.append(sample_features(module, loader, checkpoint=checkpoint))
            room -= len(events)
    sample = _joined(samples)
    distances = reference.distances(sample.features)
    return HeldOutDistances.fit(distances, sample.event, sample.weight, sample.stands_for)


def most_novel_events(
    config: Config,
    model: Model,
    novelty: Novelty,
    data: EventDataModule,
    min_label: int = 0,
    checkpoint: LoopCheckpoint | None = None,
) -> list[dict[str, Any]]:
    """Return displays of the test events whose items with at least this label lie furthest out.

    An event is ranked by its furthest item, of those that `sample_features` draws.
    """
    events = random_events(data, data.split.test, _SEARCHED_EVENTS)
    events = events[: 1 + data.dataset.scored[events].cumsum().searchsorted(_SEARCHED_ITEMS)]
    if not data.dataset.event_display(int(events[0])):
        return []
    displays = []
    with module_alone(config, model) as module:
        module.novelty = novelty
        sample = sample_features(module, data.in_order(events), min_label, checkpoint)
        ranked = sample.event[np.argsort(-novelty.reference.distances(sample.features))]
        for event in list(dict.fromkeys(ranked.tolist()))[:_DRAWN_EVENTS]:
            found = module.predict_step(data.dataset.batch([event])).cpu()
            if picture := data.dataset.event_display(event):
                rows, p_values = item_arrays(found), found.extras["novelty_p"].numpy()
                displays += [
                    display_of("novel", rows, found.item.numpy(), picture, novelty_p=p_values)
                ]
    return displays


def random_events(data: EventDataModule, events: np.ndarray, most: int) -> np.ndarray:
    """Return up to `most` of those events that have a labelled item, in rising order."""
    scored = events[data.dataset.scored[events] > 0]
    return np.sort(np.random.default_rng(0).permutation(scored)[:most])


def sample_features(
    module: Any,
    batches: Iterable[Any],
    min_label: int = 0,
    checkpoint: LoopCheckpoint | None = None,
) -> FeatureSample:
    """Return the features of up to 32 random labelled items of each event."""
    rng = np.random.default_rng(0)
    state: dict[str, Any] = {"parts": [], "rng": rng}
    batches = checkpoint.batches(batches, state) if checkpoint else batches
    for batch in progress(batches, label="novelty", unit="batch"):
        event, rows = batch.event.numpy(), np.flatnonzero(batch.label.numpy() >= min_label)
        weight = checked_weights(getattr(batch, "weight", None), len(event))
        rows = rows[np.lexsort((rng.random(len(rows)), event[rows]))]
        _, first, sizes = np.unique(event[rows], return_index=True, return_counts=True)
        kept = np.arange(len(rows)) - first.repeat(sizes) < _ITEMS_OF_AN_EVENT
        rows, stands_for = rows[kept], (sizes / _ITEMS_OF_AN_EVENT).clip(min=1).repeat(sizes)[kept]
        features = module.item_features(batch).cpu()[torch.from_numpy(rows)].numpy()
        state["parts"].append(FeatureSample(features, event[rows], weight[rows], stands_for))
    return _joined(state["parts"])


def _reference_set(
    module: Any, data: EventDataModule, checkpoint: LoopCheckpoint | None
) -> ReferenceSet:
    train = data.split.train
    items = data.dataset.scored[train]
    is_dense = items[items > 0].mean() > 10 * _ITEMS_OF_AN_EVENT
    most = _REFERENCE_VOXELS if is_dense else _REFERENCE_ITEMS
    events = int(np.ceil(most / items[items > 0].clip(max=_ITEMS_OF_AN_EVENT).mean()))
    loader = data.in_order(random_events(data, train, events))
    features = sample_features(module, loader, checkpoint=checkpoint).features
    most = max(1, min(most, _REFERENCE_VALUES // features.shape[1]))
    return ReferenceSet(np.random.default_rng(0).permutation(features)[:most])


def _joined(parts: list[FeatureSample]) -> FeatureSample:
    return FeatureSample(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))
