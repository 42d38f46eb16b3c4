"""Trained networks, each stored under the hash of its recipe, and so trained only once."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from lightning.pytorch.loggers import Logger

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.training.loggers import build_loggers, log_folder, log_rows
from lightning_uq.experiment.training.loop import train
from lightning_uq.experiment.training.recipe import own_settings, shared_settings
from lightning_uq.experiment.training.recorder import Training
from lightning_uq.results.run_folder import RUN_VERSION, Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import RESUME, read_json, write_json
from lightning_uq.runtime.files.tensors import save_tensors
from lightning_uq.strategies.base import Member
from lightning_uq.tasks.config import output_folder

_STILL_RISING = 0.01

_log = logging.getLogger(__name__)


class Network:
    """One member's folder under `output/networks`, whether it is trained yet or not."""

    def __init__(self, config: Config, member: Member, data: EventDataModule) -> None:
        self._config, self.member, self._data = config, member, data
        self.shared_settings = shared_settings(config, data)
        self._recipe = self.shared_settings | own_settings(config, member)
        self.key = digest_of(self._recipe)
        self.folder = output_folder(config) / "networks" / self.key

    def train_if_missing(
        self,
        on_epoch: Callable[[Epoch], None],
        run_logs: tuple[str, Sequence[Logger]] | None = None,
    ) -> None:
        """Train it if need be. Either way, `on_epoch` is called with each entry of its history.

        `run_logs` is the name and the loggers of a run that has only this network.
        """
        config, member = self._config, self.member
        with ranks.building_together(self.folder) as draft:
            if draft:
                name = f"{config.task}-{member.trained_as.method}-seed{member.seed}-{self.key[:10]}"
                name, loggers = run_logs or (name, build_loggers(config, name))
                logs = log_folder(config, name), loggers
                training = train(config, member, self._data, draft / RESUME, on_epoch, *logs)
                if ranks.is_global_zero():
                    self._save(draft, training)
        if not draft and ranks.is_global_zero():
            history = read_json(self.folder / "network.json")["history"]
            for epoch in history:
                on_epoch(epoch)
            log_rows(run_logs[1] if run_logs else (), history)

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
        advice = " and still rising, so raise trainer.max_epochs" if rising else ""
        _log.info(
            f"    trained {self.member} for {training.history[-1]['epoch'] + 1} epochs in "
            f"{training.seconds:.0f} s: validation accuracy "
            f"{accuracies[training.best_epoch]:.3f}{advice}"
        )
