"""Runs many stochastic forward passes over a subset of the test items, and summarises them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import DivergedError, InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.inference import predict_batches
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.runs import Model
from lightning_uq.experiment.studies.metric_errors import MetricErrors
from lightning_uq.metrics import cut_for_efficiency, discriminant, interval
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.results.dropout import Selection, SignificanceSummary
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime import ranks
from lightning_uq.runtime.columns import join_columns
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.runtime.progress import progress
from lightning_uq.strategies import STRATEGIES, Deterministic, MCDropout
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.module.inference import is_empty

_EFFICIENCIES = (0.85, 0.77, 0.7, 0.6)
_VALUES_PER_CHUNK, _MAX_VALUES = 2**22, 2**25
# Only each item's centre sets a cut. With far fewer passes, its noise would loosen the cut.
_PASSES_FOR_CUTS = 1000
_MIN_CUT_ITEMS, _MIN_BIN_ITEMS, _MAX_BINS = 10, 12, 7

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Chunk:
    samples: np.ndarray
    label: np.ndarray
    event: np.ndarray
    item: np.ndarray
    variable: np.ndarray
    weight: np.ndarray
    metadata: dict[str, np.ndarray]


@dataclass(frozen=True)
class Sampled:
    """The metrics of the whole sample, the data for plots, and the per-item columns."""

    result: dict[str, Any]
    plot_data: dict[str, Any]
    items: dict[str, np.ndarray]


def sampled_by(method: str) -> str | None:
    """Return the method whose `passes` sample a run of `method`, or None if there is none."""
    strategy: Any = STRATEGIES.get(method)
    if not strategy or strategy.is_ensemble or not hasattr(strategy, "passes"):
        return None
    if strategy.passes is not Deterministic.passes:
        return method
    return "mc_dropout" if strategy.predict in (Deterministic.predict, MCDropout.predict) else None


class _Passes(LightningModule):
    """Predicts with `step` in place of the module's own `predict_step`."""

    def __init__(self, module: Any, step: Callable[[Any], _Chunk | None]) -> None:
        super().__init__()
        self.module, self._step = module, step

    def predict_step(self, batch: Any, batch_idx: int) -> _Chunk | None:
        with self.module.seeded_for(batch_idx):
            return None if is_empty(batch) else self._step(batch)


def sample(
    config: Config, model: Model, data: EventDataModule, for_cuts: EventDataModule | None = None
) -> Sampled:
    """Sample the test items, on every rank. `for_cuts`' validation split sets working points."""
    module, task, settings = build_module(config, model), TASKS[config.task], config.duq
    selection = _selection(config, module, for_cuts) if for_cuts and settings.signal else None
    events = _choose_events(config, data, data.split.test)
    tested = data.testing_on(events).shifted(config.shift)
    summary = SignificanceSummary(task.classes, settings.centre, selection)
    item_ids: list[tuple[np.ndarray, ...]] = []
    metadata: list[dict[str, np.ndarray]] = []
    varies: list[bool] = []
    errors = MetricErrors(task.classes)

    def add(chunk: _Chunk) -> None:
        summary.add(chunk.samples, chunk.label, chunk.variable, chunk.event, chunk.weight)
        mean = chunk.samples.mean(axis=0)
        errors.add(
            ItemArrays(mean, chunk.label, mean.argmax(axis=1), chunk.event, weight=chunk.weight)
        )
        item_ids.append((chunk.event, chunk.item, chunk.variable))
        metadata.append(chunk.metadata)
        varies.append(any(varies) or not np.allclose(chunk.samples, chunk.samples[0], 1e-5, 0))

    _sample_chunks(config, module, tested, events, settings.passes, add)
    if not ranks.broadcast(any(varies)):
        raise InputError("all passes give the same output. The network needs dropout.")
    if not ranks.is_global_zero():
        return ranks.broadcast(None)
    event, item, variable = map(np.concatenate, zip(*item_ids, strict=True))
    file, entry = data.dataset.locate(event)
    subset = (
        f"{len(event):,} of the {data.dataset.scored[data.split.test].sum():,} test items, drawn "
        f"at random from {len(events):,} of the {len(data.split.test):,} test events"
    )
    about = {"task": config.task, "method": sampled_by(config.method), "subset": subset}
    of_ace = {key: each for key, each in errors.result(None).items() if key.startswith("ace_")}
    result = to_jsonable(about | summary.result() | of_ace)
    plot_data = to_jsonable(summary.drawn() | {"variable": task.variable}, digits=5)
    items = {"file": file, "event": entry, "item": item, "variable": variable} | summary.items()
    known = join_columns(metadata, [len(ids[0]) for ids in item_ids])
    items |= {name: values for name, values in known.items() if name not in items}
    return ranks.broadcast(Sampled(result, plot_data, items))


def _choose_events(config: Config, data: EventDataModule, events: np.ndarray) -> np.ndarray:
    """Draw `duq.events` events at random, or else enough events to hold `duq.items` items."""
    scored = data.dataset.scored
    events = np.random.RandomState(0).permutation(events[scored[events] > 0])
    enough = scored[events].cumsum().searchsorted(config.duq.items) + 1
    return np.sort(events[: config.duq.events or enough])


def _sample_chunks(
    config: Config,
    module: Any,
    data: EventDataModule,
    events: np.ndarray,
    passes: int,
    listener: Callable[[_Chunk], None],
) -> None:
    events = events[data.dataset.scored[events] > 0]
    counts = data.dataset.scored[events]
    is_chosen = np.random.RandomState(0).permutation(counts.sum()) < config.duq.items
    offsets = counts.cumsum() - counts
    values = np.add.reduceat(is_chosen, offsets, dtype=int) * passes * len(module.classes)
    if values.max() > _MAX_VALUES:
        raise InputError(
            f"{passes:,} passes over one event's items are {values.max():,} values, past the "
            f"limit of {_MAX_VALUES:,}. Lower duq.passes or duq.items, or raise duq.events."
        )
    batch_size = config.data.test_batch_size or config.data.batch_size
    size = int(np.clip(_VALUES_PER_CHUNK // values.mean(), 1, batch_size))

    def step(batch: Any) -> _Chunk | None:
        scored = np.flatnonzero(batch.label.cpu() >= 0)
        first = offsets[events.searchsorted(int(batch.event[0]))]
        weight = checked_weights(getattr(batch, "weight", None), len(batch.label))
        if not len(rows := scored[is_chosen[first : first + len(scored)] & (weight[scored] > 0)]):
            return None
        known = batch.label, batch.event, batch.item, batch.energy
        label, event, item, variable = (each.cpu().numpy()[rows] for each in known)
        columns = batch.metadata.columns if getattr(batch, "metadata", None) else {}
        metadata = {name: values[rows] for name, values in columns.items()}
        samples = module.passes(batch, passes, torch.from_numpy(rows).to(module.device))
        if not samples.isfinite().all():
            raise DivergedError("a pass gave NaN or infinity. Use trainer.precision=32-true.")
        return _Chunk(samples.cpu().numpy(), label, event, item, variable, weight[rows], metadata)

    batches = progress(data.in_order(events, size), label=f"{passes:,} passes", unit="chunk")
    predict_batches(config, _Passes(module, step), batches, listener, reduce=lambda chunk: chunk)


def _selection(config: Config, module: Any, data: EventDataModule) -> Selection | None:
    settings, signal = config.duq, module.classes.index(config.duq.signal)
    events, parts = _choose_events(config, data, data.split.val), [np.zeros((4, 0))]

    def add(chunk: _Chunk) -> None:
        found = interval(discriminant(chunk.samples, signal, settings.fractions), settings.centre)
        columns = np.stack([found.centre, chunk.variable, chunk.event, chunk.weight])
        parts.append(columns[:, chunk.label == signal])

    _sample_chunks(config, module, data, events, min(settings.passes, _PASSES_FOR_CUTS), add)
    scores, variable, event, weight = np.concatenate(parts, axis=1)
    if len(scores) < _MIN_CUT_ITEMS:
        if ranks.is_global_zero():
            _log.warning(
                f"There are no working points, since {len(scores)} validation items of the class "
                f"{settings.signal} are too few for a cut, which needs {_MIN_CUT_ITEMS}."
            )
        return None
    cuts = {
        each: cut_for_efficiency(scores, each, weight)
        for each in settings.efficiencies or _EFFICIENCIES
    }
    variable = variable[np.isfinite(variable)]
    bins = int(np.clip(len(variable) // _MIN_BIN_ITEMS, 1, _MAX_BINS))
    inner = np.unique(np.quantile(variable, np.arange(1, bins) / bins) if bins > 1 else [])
    edges = settings.edges or [-np.inf, *inner, np.inf]
    return Selection(
        signal, settings.fractions, cuts, edges, scores, event.astype(np.int64), weight
    )
