"""`fit`: one method on one task."""

import logging
from copy import deepcopy
from functools import partial
from pathlib import Path

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_data, calibration_fraction, output_folder
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.run_record import conditions_of, save_run
from lightning_uq.experiment.evaluation.test_loop import save_results
from lightning_uq.experiment.launch.devices import check_machine, rank_count
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.tracking.tracker import Tracker, is_under_agent
from lightning_uq.experiment.training.networks import Network
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import RESUME
from lightning_uq.runtime.settings import settings_at
from lightning_uq.runtime.tensor_files import load_tensors
from lightning_uq.strategies import STRATEGIES

_log = logging.getLogger(__name__)


def fit(config: Config) -> Run:
    """Train the networks that the method lacks, test it, and save the run under `output`.

    A run that is already there is returned as it is.
    """
    seeds = config.ensemble.seeds
    if STRATEGIES[config.method].is_ensemble and seeds and config.seed not in (0, *seeds):
        _log.warning(f"seed={config.seed} has no effect, since ensemble.seeds is {seeds}.")
    check_machine(config)
    return on_devices(config, _fit, prepare_data(config))


def _fit(config: Config, data: EventDataModule) -> Run:
    return Trial(config, data).run()


def prepare_data(config: Config) -> EventDataModule:
    if config.ood.path:
        raise InputError("ood.path is for `evaluate`. Give it once the run is trained.")
    data = build_data(config)
    data.check_trainable()
    _log.info(f"Data: {data.describe()}")
    for line in data.notes():
        _log.info(f"Note: {line}.")
    if config.data.batch_size < rank_count(config):
        _log.warning(
            f"data.batch_size={config.data.batch_size} is shared among {rank_count(config)} "
            "devices, so some have nothing to train on. Raise it."
        )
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
        self.config.data.calibration_fraction = calibration_fraction(config)
        testing = [*settings_at(config, strategy.testing_settings).values()]
        testing += filter(None, [conditions_of(config)])
        key = digest_of([config.method, [network.key for network in self.networks], testing])
        self.folder = output_folder(config) / f"{self.name}-{key[:10]}"

    def run(self) -> Run:
        """Every rank of the trial calls this."""
        with ranks.building_together(self.folder) as draft:
            if draft:
                self._build(draft)
        if not draft and is_under_agent():
            # The agent's server waits for this run's results, old as they are.
            with self._tracker(None) as tracker:
                tracker.log_run(self.folder, with_curves=True)
        return ranks.broadcast(Run(self.folder) if ranks.is_global_zero() else None)

    def _tracker(self, resume: Path | None) -> Tracker:
        facts = {"data_fingerprint": self.data.fingerprint, "run_folder": self.folder.name}
        return Tracker(self.config, self.name, self.config.method, facts, resume)

    def _build(self, folder: Path) -> None:
        config, data, is_first = self.config, self.data, ranks.is_global_zero()
        if is_first and STRATEGIES[config.method].is_ensemble and len(self.networks) == 1:
            _log.warning("This ensemble has one member. Sweep more seeds, or set ensemble.size.")
        with self._tracker(folder / RESUME) as tracker:
            for member, network in enumerate(self.networks):
                network.train_if_missing(partial(tracker.log_epoch, member))
            saved = [network.folder / "weights.pt" for network in self.networks]
            weights = ranks.broadcast(list(map(load_tensors, saved)) if is_first else None)
            cost = save_results(folder, config, weights, data)
            if is_first:
                save_run(folder, config, data, self.networks, cost)
                tracker.log_run(folder)
