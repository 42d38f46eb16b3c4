"""Saves the state of a run's calibration and test, so that they go on when started again."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning import LightningModule

from lightning_uq import __version__
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.inference import Listener, predict_batches
from lightning_uq.experiment.training.costs import Cost
from lightning_uq.results.prediction_file import PredictionWriter
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files.object_state import restored, state_of
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors
from lightning_uq.runtime.progress import progress
from lightning_uq.runtime.resuming import SaveTimer

Value = TypeVar("Value")

_STATE = "test.pt"

_log = logging.getLogger(__name__)


class TestCheckpoint:
    """How far each loop over events has come, what it has accumulated, and the rows it has written.

    Make it on every rank. Only rank 0 accumulates, and so only that has objects to keep.

    Args:
        config: The run's settings.
        folder: Where to save. With None, nothing is saved.
        unchanged: What kept objects refer to and never change, such as the weights.
    """

    def __init__(self, config: Config, folder: Path | None = None, *unchanged: Any) -> None:
        self._config, self._folder, self._unchanged = config, folder, [config, *unchanged]
        self._timer = SaveTimer(config.checkpoint.every_seconds)
        size = config.data.test_batch_size or config.data.batch_size
        self._conditions = [__version__, size, ranks.current().world_size]
        saved = self._load() if ranks.is_global_zero() else {}
        self._batches: dict[str, int] = ranks.broadcast(saved.get("batches", {}))
        self._saved_objects: dict[str, Any] = saved.get("objects", {})
        # For each file of predictions, the row at which each saved part ends.
        self._ends: dict[str, list[int]] = saved.get("ends", {})
        self._objects: dict[str, Any] = {}
        self._writers: dict[str, PredictionWriter] = {}

    def keep(self, **objects: Any) -> None:
        """Save these new objects from now on, and first fill them as they were last saved."""
        for name, fresh in objects.items():
            if name in self._saved_objects:
                restored(self._saved_objects.pop(name), fresh)
        self._objects |= objects

    def keep_rows(self, name: str, writer: PredictionWriter) -> None:
        """Save this new file's rows from now on, and first write those that were saved."""
        for end in self._ends.setdefault(name, []):
            writer.append_rows(
                {k: v.numpy() for k, v in load_tensors(self._part(name, end)).items()}
            )
        self._writers[name] = writer

    def once(self, name: str, compute: Callable[[], Value]) -> Value:
        """Return the saved result, or compute it. Then it is saved in place of its own work."""
        if ranks.broadcast(name in self._saved_objects):
            value = ranks.broadcast(restored(self._saved_objects.pop(name, None)))
        else:
            before = dict(self._objects), dict(self._writers)
            value = compute()
            self._objects, self._writers = before
        self._objects[name] = value
        self._unchanged.append(value)
        return value

    def predict(
        self,
        label: str,
        module: LightningModule,
        loader: Any,
        *listeners: Listener,
        cost: Cost | None = None,
    ) -> None:
        """Run `predict_batches` on what is left of the loop called `label`. Call on every rank."""
        done = self._batches.get(label, 0)
        if done and done == len(loader):
            return
        if done and ranks.is_global_zero():
            _log.info(f"    resuming {label} after {done:,} of {len(loader):,} batches")

        def after_batch(index: int) -> None:
            if index >= done:
                self._batches[label] = index + 1
                if self._folder and self._timer.is_due():
                    self._save()

        loader.sampler.skip(done)
        left = progress(loader, label=label, unit="batch", done=done)
        # A batch's seed follows from its place, so those that are done keep theirs.
        batches = chain(repeat(None, done), left)
        predict_batches(
            self._config, module, batches, *listeners, cost=cost, after_batch=after_batch
        )

    def _save(self) -> None:
        assert self._folder
        if ranks.is_global_zero():
            for name, writer in self._writers.items():
                first = max(self._ends[name], default=0)
                if writer.rows > first:
                    rows = writer.rows_from(first).items()
                    tensors = {key: torch.from_numpy(each) for key, each in rows}
                    save_tensors(tensors, self._part(name, writer.rows))
                    self._ends[name].append(writer.rows)
            objects = {
                name: state_of(each, [other for other in self._unchanged if other is not each])
                for name, each in self._objects.items()
            }
            state = {
                "conditions": self._conditions,
                "batches": self._batches,
                "objects": objects,
                "ends": {name: self._ends[name] for name in self._writers},
            }
            save_tensors(state, self._folder / _STATE)
        self._timer.restart()

    def _load(self) -> dict[str, Any]:
        if not self._folder or not (self._folder / _STATE).exists():
            return {}
        try:
            saved = load_tensors(self._folder / _STATE)
            for name, ends in saved["ends"].items():
                for end in ends:
                    load_tensors(self._part(name, end), lazily=True)
        except InputError as error:
            _log.warning(f"{error}, so that the test starts again.")
            return {}
        return saved if saved["conditions"] == self._conditions else {}

    def _part(self, name: str, end: int) -> Path:
        assert self._folder
        return self._folder / f"{name}-{end}.pt"


class LoopCheckpoint:
    """Saves the loops that one rank runs alone. They must come in the same order each time."""

    def __init__(self, config: Config, path: Path) -> None:
        self._path, self._timer = path, SaveTimer(config.checkpoint.every_seconds)
        self._conditions = [__version__, config.data.test_batch_size or config.data.batch_size]
        # For each loop so far, its number of finished batches and its state.
        self._loops: list[list[Any]] = []
        self._saved = self._load()

    def batches(self, loader: Any, state: dict[str, Any]) -> Iterator[Any]:
        """Fill `state`, which must hold all that the loop changes, and yield the batches left."""
        loop: list[Any] = [0, state]
        if self._saved:
            loop[0], saved = self._saved.pop(0)
            restored(saved, state)
        self._loops.append(loop)
        loader.sampler.skip(loop[0])
        for batch in loader:
            yield batch
            loop[0] += 1
            if self._timer.is_due():
                loops = [(done, state_of(each)) for done, each in self._loops]
                save_tensors({"conditions": self._conditions, "loops": loops}, self._path)
                self._timer.restart()

    def _load(self) -> list[Any]:
        try:
            saved = load_tensors(self._path) if self._path.exists() else {}
        except InputError as error:
            _log.warning(f"{error}, so that its work starts again.")
            return []
        return saved["loops"] if saved.get("conditions") == self._conditions else []
