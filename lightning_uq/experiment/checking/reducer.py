"""Runs a finished run's network on events, and yields the sums of each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from lightning_uq.data import labels
from lightning_uq.data.event import Event, majority_class
from lightning_uq.data.inputs.converter import convert_event
from lightning_uq.data.loading.event_dataset import EventSource
from lightning_uq.errors import InputError
from lightning_uq.experiment.checking.sums import Geometry, Row, item_sums, voxel_sums, weighted
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import calibration_for
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.launch.devices import this_device
from lightning_uq.experiment.runs import Run, load_model, load_novelty
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import cache_folder

# The features are projected on this many fixed directions, as a covariance needs few.
_DIRECTIONS = 8

# An event as the network is to see it, its arrays, and whether it is new to the network.
Converted = tuple[Event, dict[str, np.ndarray], bool]


class Reducer:
    """A run's network, calibration and novelty, on one device."""

    def __init__(self, config: Config, run: Run) -> None:
        source = TASKS[config.task].source(config, cache_folder(config))
        if not isinstance(source, EventSource):
            raise InputError(
                f"`check` needs a task on LArTPC events, and {config.task} reads plain arrays. "
                "`predict` gives its items a novelty_p."
            )
        self.source, self._size = source, config.data.test_batch_size or config.data.batch_size
        self.module = build_module(config, load_model(run)).to(this_device(config))
        self.module.calibration = calibration_for(run, config)
        self.novelty = load_novelty(run, config.calibration.name)
        self.is_graph = "graph" in TASKS[config.task].sections

    def convert(self, event: Event) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return an event's arrays, and their statistics."""
        return convert_event(self.source.converter, event, Counter())

    def rows(
        self, events: Iterable[Converted], geometry: Geometry, *, by_class: bool
    ) -> Iterator[Row]:
        """Yield each event's sums. Without `by_class`, no label is used."""
        events, done = iter(events), 0
        parts = len(self.module.classes) + 1 if by_class else 1
        # Events without items wait here until a batch has shown which columns there are.
        waiting: list[Converted] = []
        columns: dict[str, np.ndarray] = {}
        while batch := list(islice(events, self._size)):
            waiting += batch
            filled = {n: arrays for n, (_, arrays, _) in enumerate(waiting) if len(arrays["label"])}
            if filled:
                columns = self._predict(filled, done)
            elif not columns:
                continue
            bounds = columns["event"].searchsorted(done + np.arange(len(waiting) + 1))
            for n, (event, _, is_new) in enumerate(waiting):
                own = {name: each[bounds[n] : bounds[n + 1]] for name, each in columns.items()}
                yield self._row(event, own, geometry, parts, is_new)
            done, waiting = done + len(waiting), []

    def _predict(self, inputs: dict[int, Any], first: int) -> dict[str, np.ndarray]:
        batch = self.source.collate(list(inputs.values()), [first + n for n in inputs], None)
        with self.module.seeded_for(first):
            found = self.module(batch).cpu()
        features = self.module.item_features(batch)
        names = ("event", "item", "label", "predicted", "probs", "entropy", "energy")
        columns = {name: getattr(found, name).numpy() for name in names}
        directions = np.random.RandomState(0).normal(size=(features.shape[1], _DIRECTIONS))
        columns["features"] = features.cpu().numpy() @ directions
        if self.novelty:
            columns["novelty_p"] = self.novelty(features)
        if "prediction_set" in found.extras:
            columns["prediction_set"] = found.extras["prediction_set"].numpy()
        return columns

    def _row(
        self, event: Event, own: dict[str, np.ndarray], geometry: Geometry, parts: int, is_new: bool
    ) -> Row:
        if self.is_graph and len(own["item"]):
            is_counted = _tracks_and_showers(event)[own["item"]]
            own = {name: each[is_counted] for name, each in own.items()}
        is_hidden = np.isin(own["label"], self.source.left_out) | (parts == 1)
        label = np.where(is_hidden, -1, own["label"])
        own |= {"scored": label >= 0, "correct": own["predicted"] == label}
        if "prediction_set" in own:
            own["covered"] = own["prediction_set"][np.arange(len(label)), label] & (label >= 0)
        part, voxel_part = np.where(label >= 0, label, parts - 1), np.full(len(event), parts - 1)
        if (label >= 0).any():
            items = self.source.converter.voxel_items(event)
            # The last place is that of the item −1.
            part_of = np.full(max(items.max(initial=0), own["item"].max()) + 2, parts - 1)
            part_of[own["item"]] = part
            voxel_part = part_of[items]
        of_items = weighted(item_sums(own, part, parts, is_new=is_new), event)
        return voxel_sums(event, geometry, voxel_part, parts) | of_items


def _tracks_and_showers(event: Event) -> np.ndarray:
    """Say which particles count, by their voxels' classes if possible, as real data has those."""
    table = labels.particle_table(event)
    if event.semantic is not None and event.particle is not None:
        table = type(table)(shape=majority_class(event.particle, event.semantic, len(table)))
    return labels.is_track_or_shower(table)
