"""Builds a LightningModule from a run's stored weights."""

import os
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    DETECTOR_KEYS,
    as_run,
    calibration_for,
    changes_for,
    retest_config,
)
from lightning_uq.experiment.evaluation.mixture import MixedEnsemble
from lightning_uq.experiment.runs import (
    FITTED,
    Mixture,
    Model,
    Run,
    load_model,
    load_novelty,
    record_of,
)
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class


def load_run(run: Run | str | os.PathLike[str], overrides: Iterable[str] = ()) -> Any:
    """Load a finished run as a LightningModule, on the CPU and in evaluation mode.

    It has the run's calibration, so `predict_events` and `forward` give calibrated probabilities,
    and `novelty_p` among the `extras`. The run's data need not be there.

    Args:
        run: A finished run, or its folder.
        overrides: Test-time settings, as `key=value`.
    """
    run = as_run(run)
    free = ("calibration.", "shift.", "detector.draws", *DETECTOR_KEYS, *CONFORMAL_KEYS)
    config = retest_config(run, changes_for(run, overrides), free)
    module, record = build_module(config, load_model(run)), record_of(run)
    module.calibration, module.training_profile = calibration_for(run, config), record["data"]
    module.novelty = load_novelty(run, config.calibration.name)
    module.trained_on = {name: record["shared_settings"][name] for name in ("fingerprint", "split")}
    return module


def build_module(config: Config, model: Model) -> Any:
    """Return the module of `config.method` with these weights, in evaluation mode."""
    config, task = deepcopy(config), TASKS[config.task]
    config.init_from = None
    if isinstance(model, Mixture):
        return _mixed_module(config, model)
    module = module_class(task, STRATEGIES[config.method])(config, len(model))
    for network, state in zip(module.networks, model, strict=True):
        try:
            network.load_state_dict({k: v for k, v in state.items() if not k.startswith(FITTED)})
        except RuntimeError as error:
            raise InputError("the saved weights do not fit the network of config.yaml") from error
    fitted = {k.removeprefix(FITTED): v for k, v in model[0].items() if k.startswith(FITTED)}
    module.set_fitted(fitted)
    return module.eval()


def _mixed_module(config: Config, mixture: Mixture) -> Any:
    configs = deepcopy(mixture.configs)
    if engine := getattr(vars(config).get("model"), "engine", None):
        for each in configs:
            each.model.engine = engine
    module: Any = module_class(TASKS[config.task], MixedEnsemble)(config, 0)
    pairs = zip(configs, mixture.weights, strict=True)
    module.set_members(
        [build_module(each, [state]) for each, state in pairs], mixture.architectures
    )
    return module.eval()
