"""`fit`: trains and tests one method on one task."""

import logging
from copy import deepcopy
from functools import partial
from pathlib import Path

from torch import Tensor

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.config.class_paths import find_class
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.evaluation.ood.novelty import add_novelty
from lightning_uq.experiment.evaluation.run_record import conditions_of, method_settings, save_run
from lightning_uq.experiment.evaluation.test_loop import save_results
from lightning_uq.experiment.launch.devices import check_machine, rank_count, this_device
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import FITTED, Run, Weights, load_member
from lightning_uq.experiment.tracking.tracker import Tracker, is_under_agent
from lightning_uq.experiment.training.fine_tuning import data_for_fine_tuning, warn_of_fine_tuning
from lightning_uq.experiment.training.loggers import build_loggers, log_rows
from lightning_uq.experiment.training.networks import Network
from lightning_uq.results.run_folder import RunResults
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import RESUME, read_json
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks.config import calibration_fraction, output_folder
from lightning_uq.tasks.module.test_metrics import logged_values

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
    if config.prior.shares is not None:
        raise InputError("prior.shares is for a trained run, as in `predict` and `evaluate`")
    if config.detector.draws:
        raise InputError("detector.draws is for `evaluate` and `predict`, once the run is trained.")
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
        data = data_for_fine_tuning(config, data)
        self.config, self.data = deepcopy(config), data
        for entry in config.trainer.logger or ():
            find_class("trainer.logger", entry)
        strategy = STRATEGIES[config.method]
        members = strategy.members(config)
        self.networks = [Network(config, member, data) for member in members]
        self.name = f"{config.task}-{config.method}"
        if strategy.is_ensemble:
            self.config.seed = members[0].seed
            self.config.ensemble.seeds = [member.seed for member in members]
        else:
            self.name += f"-seed{config.seed}"
        if config.init_from:
            self.config.init_from = str(Path(config.init_from).expanduser().absolute())
        if config.data.path is not None:
            self.config.data.path = [str(file.path) for file in data.files]
        self.config.data.calibration_fraction = calibration_fraction(config)
        testing = [*method_settings(config).values()]
        testing += filter(None, [conditions_of(config)])
        key = digest_of([config.method, [network.key for network in self.networks], testing])
        self.folder = output_folder(config) / f"{self.name}-{key[:10]}"

    def run(self) -> Run:
        """Train, test and save the run, unless it exists. Call it on every rank."""
        with ranks.building_together(self.folder) as draft:
            if draft:
                self._build(draft)
        if not draft and self.config.trainer.logger and ranks.is_global_zero():
            _log.info(f"Note: {self.folder} is finished already, so trainer.logger gets nothing.")
        if not draft and ranks.is_global_zero():
            self.warn_if_recalibrated()
        if not draft and is_under_agent():
            # The agent's server waits for this run's results, old as they are.
            with self._tracker(None) as tracker:
                tracker.log_run(self.folder, with_curves=True)
        return ranks.broadcast(Run(self.folder) if ranks.is_global_zero() else None)

    def warn_if_recalibrated(self) -> None:
        """Warn if `calibrate` has given the finished run other sets than the config asks for."""
        results, asked = RunResults.load(self.folder), self.config.conformal.level
        if not (saved := results.calibration()):
            return
        if (level := saved["fit"]["level"]) != asked:
            difference = f"overrides conformal.level={asked:g} with {level:g}"
        elif saved["fit"].get("new_images"):
            difference = "was fitted on other files than data.path"
        else:
            return
        _log.warning(
            f"The latest calibration of {self.folder}, {saved['name']}, {difference}. "
            f"To undo that, run `calibrate {self.folder} conformal.level={asked:g}`."
        )

    def _tracker(self, resume: Path | None) -> Tracker:
        config = self.config
        extra = {"data_fingerprint": self.data.fingerprint, "run_folder": self.folder.name}
        axis = "epoch" if config.trainer.validates_each_epoch else "step"
        steps = {"train/*": axis, "val/*": axis}
        return Tracker(config, self.name, config.method, extra, resume, steps)

    def _build(self, folder: Path) -> None:
        config, data, is_zero = self.config, self.data, ranks.is_global_zero()
        if is_zero:
            self._warn()
        loggers = build_loggers(config, self.folder.name)
        run_logs = (self.folder.name, loggers) if len(self.networks) == 1 else None
        with self._tracker(folder / RESUME) as tracker:
            for member, network in enumerate(self.networks):
                network.train_if_missing(partial(tracker.log_epoch, member), run_logs)
            saved = [network.folder for network in self.networks]
            weights = ranks.broadcast(list(map(load_member, saved)) if is_zero else None)
            fitted = fit_after_training(config, weights, data, folder / RESUME)
            weights[0] |= {FITTED + name: value for name, value in fitted.items()}
            cost = save_results(folder, config, weights, data)
            add_novelty(folder, config, weights, data, folder / RESUME)
            if not is_zero:
                return
            save_run(folder, config, data, self.networks, cost)
            if fitted:
                save_tensors(fitted, folder / "members" / "0" / "fitted.pt")
            tracker.log_run(folder)
            metrics = read_json(folder / "metrics.json")
            log_rows(loggers, [logged_values({k: v for k, v in metrics.items() if k != "seed"})])

    def _warn(self) -> None:
        if STRATEGIES[self.config.method].is_ensemble and len(self.networks) == 1:
            _log.warning("This ensemble has one member. Sweep more seeds, or set ensemble.size.")
        if self.config.trainer.fast_dev_run:
            _log.warning("With trainer.fast_dev_run, the results show only that the code runs.")
        warn_of_fine_tuning(self.config, self.data)


def fit_after_training(
    config: Config, weights: Weights, data: EventDataModule, resume: Path
) -> dict[str, Tensor]:
    """Return what the method fits to its trained networks, on every rank.

    The folder `resume` keeps the fit's checkpoint, and then its result until the test is done.
    """
    if not STRATEGIES[config.method].fits_after_training():
        return {}
    if fitted := ranks.broadcast(_saved_fit(resume) if ranks.is_global_zero() else None):
        return fitted
    module = build_module(config, weights).to(this_device(config))
    loader, limit = data.member_dataloader(config.seed), config.trainer.limit_train_batches
    batches = max(1, int(limit * len(loader))) if isinstance(limit, float) else limit
    batches = config.trainer.fast_dev_run or batches or len(loader)
    module.fit_after_training(loader, batches, checkpoint=resume / "fitting.pt")
    fitted = module.cpu().fitted
    if ranks.is_global_zero():
        save_tensors(fitted, resume / "fitted.pt")
    return fitted


def _saved_fit(resume: Path) -> dict[str, Tensor]:
    try:
        return load_tensors(resume / "fitted.pt")
    except InputError:
        return {}
