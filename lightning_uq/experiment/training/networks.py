"""Trained networks, each named by all that determines its weights, and so trained only once."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.builders import output_folder
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch.devices import rank_count
from lightning_uq.experiment.training.loop import Training, train
from lightning_uq.results.run_folder import RUN_VERSION, Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import RESUME, read_json, write_json
from lightning_uq.runtime.settings import in_effect, settings_at
from lightning_uq.runtime.tensor_files import save_tensors
from lightning_uq.strategies.base import Member
from lightning_uq.tasks import TASKS

# Raise this whenever the same settings and data would train other weights.
_TRAINING_REVISION = 1
# The split itself counts, and not the settings that may have drawn it.
_SPLIT_SETTINGS = (
    "val_fraction",
    "test_fraction",
    "calibration_fraction",
    "min_val_events",
    "max_train_events",
    "split_seed",
)
# The fingerprint covers what these choose.
_READING_SETTINGS = ("path", "products", "num_workers", "cache", "cache_workers", "test_batch_size")
_STILL_RISING = 0.01
# Where and how quickly a network trains. Every other setting counts, also one added later.
_NEUTRAL = {
    "data": (*_READING_SETTINGS, *_SPLIT_SETTINGS),
    "model": ("engine",),
    "trainer": ("accelerator", "devices", "num_nodes", "strategy", "deterministic"),
}

_log = logging.getLogger(__name__)


class Network:
    """One member's place under `output/networks`, whether it is trained yet or not."""

    def __init__(self, config: Config, member: Member, data: EventDataModule) -> None:
        self._config, self.member, self._data = config, member, data
        self.shared_settings = _shared_settings(config, data)
        own = settings_at(config, member.trained_as.training_settings)
        own |= {"loss": member.trained_as.method, "seed": member.seed, "resample": member.resample}
        self._recipe = self.shared_settings | own
        self.key = digest_of(self._recipe)
        self.folder = output_folder(config) / "networks" / self.key

    def train_if_missing(self, on_epoch: Callable[[Epoch], None]) -> None:
        """Train it if need be. Either way, `on_epoch` sees each epoch of its training."""
        with ranks.building_together(self.folder) as draft:
            if draft:
                training = train(self._config, self.member, self._data, draft / RESUME, on_epoch)
                if ranks.is_global_zero():
                    self._save(draft, training)
        if not draft and ranks.is_global_zero():
            for epoch in read_json(self.folder / "network.json")["history"]:
                on_epoch(epoch)

    def _save(self, folder: Path, training: Training) -> None:
        save_tensors(training.weights, folder / "weights.pt")
        record = {
            "format_version": RUN_VERSION,
            "seconds": training.seconds,
            "cost": asdict(training.cost),
            "best_epoch": training.best_epoch,
            "history": training.history,
        }
        write_json(folder / "network.json", {"key": self.key, "recipe": self._recipe} | record)
        accuracies = [epoch["val/accuracy"] for epoch in training.history]
        rising = max(accuracies) - max(accuracies[: len(accuracies) * 3 // 4 + 1]) > _STILL_RISING
        _log.info(
            f"    trained {self.member} for {len(accuracies)} epochs in "
            f"{training.seconds:.0f} s: validation accuracy {max(accuracies):.3f}"
            + " and still rising, so raise trainer.max_epochs"
            * rising
        )


def _shared_settings(config: Config, data: EventDataModule) -> dict[str, Any]:
    """What determines the weights, and is the same for all methods and seeds of a comparison."""
    settings = in_effect(config)
    for section, names in _NEUTRAL.items():
        for name in names:
            settings.get(section, {}).pop(name, None)
    settings["trainer"]["precision"] = config.trainer.precision.removesuffix("-true")
    sections = ("data", "optim", "trainer", *TASKS[config.task].sections)
    return {
        "task": config.task,
        # Batch norm sees only its own rank's share of a batch.
        "ranks": rank_count(config),
        "fingerprint": data.fingerprint,
        "split": data.split_digest(),
        "inputs": data.dataset.identity,
        "revision": _TRAINING_REVISION,
    } | {name: settings[name] for name in sections}
