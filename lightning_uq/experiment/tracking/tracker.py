"""One W&B run for each of ours. A fault in W&B never costs a result."""

import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

from lightning_uq.experiment.config.builders import output_folder
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.tracking import charts
from lightning_uq.results.run_folder import Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import read_json, write_json

_ID_NOTE = "wandb.json"

_Content = Callable[[], dict[str, Any]]
_log = logging.getLogger(__name__)


def wandb_mode(config: Config) -> str:
    """Online only for a user who asks for it or is logged in. Deciding contacts nobody."""
    if config.wandb.mode != "auto":
        return config.wandb.mode
    return os.environ.get("WANDB_MODE") or ("online" if is_logged_in() else "offline")


def is_logged_in() -> bool:
    wandb = _client()
    from wandb.sdk.lib.wbauth import read_netrc_auth

    settings = wandb.Settings()
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    return bool(settings.api_key or read_netrc_auth(host=settings.base_url))


def is_under_agent() -> bool:
    return "WANDB_SWEEP_ID" in os.environ


class Tracker:
    """Logs to W&B from the first rank, or to nowhere when W&B is disabled or has failed.

    Args:
        config: The run's settings.
        name: Its name in W&B.
        job_type: What W&B files it under.
        facts: More for its config there.
        resume: A folder that outlives a killed process, so that the next try is the same run.
        steps: By a pattern of keys, the key that they are plotted against.
    """

    def __init__(
        self,
        config: Config,
        name: str,
        job_type: str,
        facts: Mapping[str, Any],
        resume: Path | None,
        steps: Mapping[str, str] | None = None,
    ) -> None:
        self._steps = steps or {"train/*": "epoch", "val/*": "epoch"}
        self._config, self._resume = config, resume
        self._about = {"name": name, "job_type": job_type, "config": asdict(config) | {**facts}}
        self._run: Any = None
        self._logged: list[_Content] = []
        self._has_failed = False
        if ranks.is_global_zero() and (mode := wandb_mode(config)) != "disabled":
            with self._forgiving():
                self._start(mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._run:
            with self._forgiving():
                self._run.finish(exit_code=int(error is not None))

    def log_epoch(self, member: int, epoch: Epoch) -> None:
        """An ensemble's members follow one another under the same keys."""
        self.log(lambda: epoch | {"member": member})

    def log_run(self, folder: Path, *, with_curves: bool = False) -> None:
        for member, record in enumerate(charts.histories(folder) if with_curves else ()):
            for epoch in record:
                self.log_epoch(member, epoch)
        self.log(lambda: charts.test_results(folder))

    def log_records(
        self, name: str, records: Sequence[Mapping[str, Any]], *, as_curves: bool
    ) -> None:
        self.log(lambda: {f"tables/{name}": charts.table(records)})
        for record in records if as_curves or len(records) == 1 else ():
            self.log(partial(dict, charts.numbers(record, f"{name}/")))

    def log(self, content: _Content) -> None:
        """`content` is called only if there is a run to log to."""
        if not self._run or self._has_failed:
            return
        self._logged.append(content)
        with self._forgiving():
            try:
                self._run.log(content())
            except Exception as error:
                # Logging a table asks the server, so in an outage it reaches not even the disk.
                if self._run.offline:
                    raise
                run_id = self._run.id
                self._run.finish()
                self._leave_server(run_id, error)
                self._open("offline", run_id)

    def _start(self, mode: str) -> None:
        run_id = _earlier_id(self._config, self._resume) or secrets.token_hex(6)
        try:
            self._open(mode, run_id)
        except Exception as error:
            if mode != "online":
                raise
            self._leave_server(run_id, error)
            # The client holds on to the id of a run that failed to start.
            self._open("offline", secrets.token_hex(6))

    def _leave_server(self, run_id: str, error: Exception) -> None:
        _log.warning(f"W&B failed, so this run is logged offline, for `sync` later: {error}")
        self._run = None
        _remove_runs(self._config, f"run-*-{run_id}")

    def _open(self, mode: str, run_id: str) -> None:
        if self._resume:
            write_json(self._resume / _ID_NOTE, run_id)
        self._run = _init(self._config, self._about, mode, run_id)
        for curve, step in self._steps.items():
            self._run.define_metric(curve, step_metric=step)
        for content in self._logged:
            self._run.log(content())

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, and none may stop a training
            self._has_failed = True
            _log.warning(f"W&B failed, so this run is saved only on disk: {error}")


def _earlier_id(config: Config, resume: Path | None) -> str | None:
    if not resume or not (resume / _ID_NOTE).exists():
        return None
    run_id = read_json(resume / _ID_NOTE)
    # This try logs everything again, from the first epoch on.
    _remove_runs(config, f"offline-run-*-{run_id}")
    return run_id


def _remove_runs(config: Config, pattern: str) -> None:
    for folder in (output_folder(config) / "wandb").glob(pattern):
        shutil.rmtree(folder)


def _client() -> Any:
    """Imported late, since that takes a second. It must not report errors to W&B unasked."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def _init(config: Config, about: dict[str, Any], mode: str, run_id: str) -> Any:
    wandb = _client()
    # Left alone, the client waits for ever for a server that has gone.
    patience = config.wandb.timeout
    return wandb.init(
        **about,
        mode=mode,
        id=run_id,
        resume="allow" if mode == "online" else None,
        project=config.wandb.project,
        entity=config.wandb.entity,
        group=config.wandb.group,
        dir=output_folder(config),
        reinit="create_new",
        settings=wandb.Settings(
            silent=True, console="off", init_timeout=patience, finish_timeout=patience
        ),
    )
