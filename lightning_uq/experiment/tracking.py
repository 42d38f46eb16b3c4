"""One W&B run for each of ours. A fault in W&B never costs a result."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from requests.utils import get_netrc_auth

from lightning_uq.experiment.assembly import output_folder
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.training import Epoch

_log = logging.getLogger(__name__)


def wandb_mode(config: Config) -> str:
    """Online only for a user who asks for it or is logged in. Deciding contacts nobody."""
    if config.wandb.mode != "auto":
        return config.wandb.mode
    if mode := os.environ.get("WANDB_MODE"):
        return mode
    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    return "online" if os.environ.get("WANDB_API_KEY") or get_netrc_auth(server) else "offline"


class Tracker:
    """Logs to W&B, or to nowhere when W&B is disabled or has failed."""

    def __init__(self, config: Config, name: str, facts: dict[str, Any]) -> None:
        self._run: Any = None
        if wandb_mode(config) != "disabled":
            with self._forgiving():
                self._run = _start(config, name, facts)
                self._run.define_metric("*", step_metric="epoch")

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._run:
            with self._forgiving():
                self._run.finish(exit_code=int(error is not None))

    def log_epoch(self, prefix: str, epoch: Epoch) -> None:
        if self._run:
            with self._forgiving():
                self._run.log({k if k == "epoch" else prefix + k: v for k, v in epoch.items()})

    def log_test(self, metrics: dict[str, Any]) -> None:
        if self._run:
            with self._forgiving():
                names = metrics.keys() - {"task", "method", "seed"}
                self._run.summary.update({f"test/{name}": metrics[name] for name in names})

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, and none may stop a training
            self._run = None
            _log.warning(f"W&B failed, so this run is saved only on disk: {error}")


def _start(config: Config, name: str, facts: dict[str, Any]) -> Any:
    mode: Any = wandb_mode(config)
    if mode != "online":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb.init(
        mode=mode,
        project=config.wandb.project,
        entity=config.wandb.entity,
        group=config.wandb.group,
        job_type=config.method,
        name=name,
        dir=output_folder(config),
        config=asdict(config) | facts,
        reinit="create_new",
        settings=wandb.Settings(silent=True, console="off"),
    )
