"""Trained networks, each named by all that determines its weights, and so trained only once."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lightning_uq.data.fingerprint import digest_of
from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.assembly import output_folder
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.training import Epoch, train
from lightning_uq.files import build_once, read_json, write_json
from lightning_uq.strategies.base import Member
from lightning_uq.tasks import TASKS

# Raise this whenever the same settings and data would train other weights.
_TRAINING_REVISION = 1
# The split itself counts, and not the settings that may have drawn it.
_SPLIT_SETTINGS = ("val_fraction", "test_fraction", "min_val_events", "split_seed")
_STILL_RISING = 0.01
# Where and how quickly a network trains. Every other setting counts, also one added later.
_NEUTRAL = {
    "data": ("path", "num_workers", "cache", *_SPLIT_SETTINGS),
    "model": ("engine",),
    "trainer": ("accelerator", "devices", "num_nodes", "strategy", "deterministic"),
}

_log = logging.getLogger(__name__)


class Network:
    """One member's place under `output/networks`, whether it is trained yet or not."""

    def __init__(self, config: Config, member: Member, data: EventDataModule) -> None:
        self._config, self._member, self._data = config, member, data
        self._recipe = _recipe(config, member, data)
        self.key = digest_of(self._recipe)
        self.folder = output_folder(config) / "networks" / self.key

    def obtain(self, on_epoch: Callable[[Epoch], None]) -> None:
        """Train it if need be. Either way, `on_epoch` sees each epoch of its training."""
        trained = False

        def build(folder: Path) -> None:
            nonlocal trained
            self._train(folder, on_epoch)
            trained = True

        build_once(self.folder, build)
        if not trained:
            for epoch in read_json(self.folder / "network.json")["history"]:
                on_epoch(epoch)

    def _train(self, folder: Path, on_epoch: Callable[[Epoch], None]) -> None:
        began = time.perf_counter()
        training = train(self._config, self._member, self._data, on_epoch)
        seconds = time.perf_counter() - began
        torch.save(training.weights, folder / "weights.pt")
        record = {
            "seconds": seconds,
            "best_epoch": training.best_epoch,
            "history": training.history,
        }
        write_json(folder / "network.json", {"key": self.key, "recipe": self._recipe} | record)
        accuracies = [epoch["val/accuracy"] for epoch in training.history]
        rising = max(accuracies) - max(accuracies[: len(accuracies) * 3 // 4 + 1]) > _STILL_RISING
        _log.info(
            f"    trained seed {self._member.seed} for {len(accuracies)} epochs in "
            f"{seconds:.0f} s: validation accuracy {max(accuracies):.3f}"
            + " and still rising, so raise trainer.max_epochs"
            * rising
        )


def _recipe(config: Config, member: Member, data: EventDataModule) -> dict[str, Any]:
    settings = asdict(config)
    for section, names in _NEUTRAL.items():
        for name in names:
            settings[section].pop(name, None)
    settings["trainer"]["precision"] = config.trainer.precision.removesuffix("-true")
    sections = ("data", "optim", "trainer", *TASKS[config.task].sections)
    return {
        "task": config.task,
        "loss": member.trained_as.method,
        "seed": member.seed,
        "resample": member.resample,
        "fingerprint": data.fingerprint,
        "split": data.split_digest(),
        "inputs": data.dataset.identity,
        "revision": _TRAINING_REVISION,
    } | {name: settings[name] for name in (*sections, *member.trained_as.training_settings)}
