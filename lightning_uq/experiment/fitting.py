"""`fit`: one method on one task."""

import logging
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from pathlib import Path

from lightning_uq.data.fingerprint import digest_of
from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.assembly import build_data, hardware, output_folder
from lightning_uq.experiment.networks import Network
from lightning_uq.experiment.runs import (
    Run,
    load_weights,
    save_run,
)
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.testing import measure
from lightning_uq.experiment.tracking import Tracker
from lightning_uq.files import build_once
from lightning_uq.prediction import write_predictions
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS

_log = logging.getLogger(__name__)


def fit(config: Config) -> Run:
    """Train the networks that the method lacks, test it, and save the run under `output`.

    A run that is already there is returned as it is.
    """
    seeds = config.ensemble.seeds
    if STRATEGIES[config.method].is_ensemble and seeds and config.seed not in (0, *seeds):
        _log.warning(f"seed={config.seed} has no effect, since ensemble.seeds is {seeds}.")
    return Trial(config, prepare_data(config)).run()


def prepare_data(config: Config) -> EventDataModule:
    hardware(config)
    data = build_data(config)
    data.check_trainable()
    _log.info(f"Data: {data.describe()}")
    return data


class Trial:
    """A run, planned or finished: the networks it needs and the folder it gets."""

    def __init__(self, config: Config, data: EventDataModule) -> None:
        self.config, self.data = deepcopy(config), data
        strategy = STRATEGIES[config.method]
        members = strategy.members(config)
        self.networks = [Network(config, member, data) for member in members]
        self.name = f"{config.task}-{config.method}"
        if strategy.is_ensemble:
            self.config.seed = members[0].seed
            self.config.ensemble.seeds = [member.seed for member in members]
        else:
            self.name += f"-seed{config.seed}"
        if config.data.path is not None:
            self.config.data.path = [str(file.path) for file in data.files]
        testing = [asdict(config)[name] for name in strategy.testing_settings]
        key = digest_of([config.method, [network.key for network in self.networks], testing])
        self.folder = output_folder(config) / f"{self.name}-{key[:10]}"

    def run(self) -> Run:
        build_once(self.folder, self._build)
        return Run(self.folder)

    def _build(self, folder: Path) -> None:
        config, data = self.config, self.data
        facts = {"data_fingerprint": data.fingerprint, "run_folder": self.folder.name}
        if STRATEGIES[config.method].is_ensemble and len(self.networks) == 1:
            _log.warning("This ensemble has one member. Sweep more seeds, or set ensemble.size.")
        with Tracker(config, self.name, facts) as tracker:
            for index, network in enumerate(self.networks):
                prefix = f"member_{index}/" if STRATEGIES[config.method].is_ensemble else ""
                network.obtain(partial(tracker.log_epoch, prefix))
            weights = [load_weights(network.folder) for network in self.networks]
            classes, files = TASKS[config.task].classes, [file.path for file in data.files]
            with write_predictions(folder / "predictions.h5", classes=classes, files=files) as rows:
                metrics = measure(config, weights, data, rows)
            save_run(folder, config, data, self.networks, metrics)
            tracker.log_test(metrics)
