"""Checks a config's `init_from` before any training, and keeps track of the events it has seen."""

import logging
from copy import copy

from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.loader import flat_settings, load_config
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.runs import Run, load_seen_event_hashes
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class

_log = logging.getLogger(__name__)


def data_for_fine_tuning(config: Config, data: EventDataModule) -> EventDataModule:
    """Return `data` with the events that the first run saw, once its weights are known to fit."""
    if not config.init_from:
        return data
    member = STRATEGIES[config.method].members(config)[0]
    module_class(TASKS[config.task], member.trained_as)(config, [member])
    data = copy(data)
    data.seen_before = load_seen_event_hashes(Run(config.init_from))
    return data


def warn_of_fine_tuning(config: Config, data: EventDataModule) -> None:
    if not config.init_from:
        return
    if seen := data.count_seen(data.seen_before):
        _log.warning(
            f"{seen:,} test events trained {config.init_from} or chose its weights, so the "
            "results are too good. Fine-tune on events that are new to it."
        )
    saved = flat_settings(load_config(Run(config.init_from).path / "config.yaml"))
    inputs = tuple(f"{name}." for name in TASKS[config.task].sections)
    changed = [
        f"{key}={saved[key]}"
        for key, value in flat_settings(config).items()
        if key.startswith(inputs) and key != "model.engine" and saved.get(key, value) != value
    ]
    if changed:
        _log.warning(f"{config.init_from} was trained with {', '.join(changed)}, unlike this run.")
