"""One W&B run for each of ours. A fault in W&B never costs a result."""

import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from requests.utils import get_netrc_auth

from lightning_uq import ranks
from lightning_uq.data.fingerprint import digest_of
from lightning_uq.experiment import charts
from lightning_uq.experiment.assembly import output_folder
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.training import Epoch
from lightning_uq.files import read_json, write_json
from lightning_uq.report.table import Table

_log = logging.getLogger(__name__)


def wandb_mode(config: Config) -> str:
    """Online only for a user who asks for it or is logged in. Deciding contacts nobody."""
    if config.wandb.mode != "auto":
        return config.wandb.mode
    return os.environ.get("WANDB_MODE") or ("online" if is_logged_in() else "offline")


def is_logged_in() -> bool:
    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    return bool(os.environ.get("WANDB_API_KEY") or get_netrc_auth(server))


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
    """

    def __init__(
        self,
        config: Config,
        name: str,
        job_type: str,
        facts: Mapping[str, Any],
        resume: Path | None,
    ) -> None:
        self._run: Any = None
        self._has_failed = False
        if wandb_mode(config) != "disabled" and ranks.is_first():
            with self._forgiving():
                settings = {
                    "name": name,
                    "job_type": job_type,
                    "config": asdict(config) | {**facts},
                }
                self._run = _start(config, settings, _run_id(config, resume))
                for curve in ("train/*", "val/*"):
                    self._run.define_metric(curve, step_metric="epoch")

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

    def log(self, content: Callable[[], dict[str, Any]]) -> None:
        """`content` is called only if there is a run to log to."""
        if self._run and not self._has_failed:
            with self._forgiving():
                self._run.log(content())

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, and none may stop a training
            self._has_failed = True
            _log.warning(f"W&B failed, so this run is saved only on disk: {error}")


def log_table(config: Config, table: Table) -> None:
    """A summary run, unless this very table has one."""
    records = table.records()
    note = output_folder(config) / "wandb" / f"table-{digest_of(records)}.json"
    if wandb_mode(config) == "disabled" or note.exists():
        return
    with Tracker(
        config, f"{config.task}-summary", "summary", {"method": "summary"}, None
    ) as tracker:

        def content() -> dict[str, Any]:
            write_json(note, records)
            return charts.results_table(records)

        tracker.log(content)


def _run_id(config: Config, resume: Path | None) -> str:
    note = resume / "wandb.json" if resume else None
    if note and note.exists():
        run_id = read_json(note)
        # This try logs everything again, from the first epoch on.
        for stale in (output_folder(config) / "wandb").glob(f"offline-run-*-{run_id}"):
            shutil.rmtree(stale)
        return run_id
    run_id = secrets.token_hex(6)
    if note:
        write_json(note, run_id)
    return run_id


def _start(config: Config, settings: dict[str, Any], run_id: str) -> Any:
    mode: Any = wandb_mode(config)
    if mode != "online":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    # Left alone, the client waits for ever for a server that has gone.
    patience = config.wandb.timeout
    options: dict[str, Any] = settings | {
        "project": config.wandb.project,
        "entity": config.wandb.entity,
        "group": config.wandb.group,
        "id": run_id,
        "dir": output_folder(config),
        "reinit": "create_new",
        "settings": wandb.Settings(
            silent=True, console="off", init_timeout=patience, finish_timeout=patience
        ),
    }
    if mode == "online":
        try:
            return wandb.init(mode="online", resume="allow", **options)
        except wandb.Error as error:
            _log.warning(f"W&B failed, so this run is logged offline, for `sync` later: {error}")
            mode = "offline"
    return wandb.init(mode=mode, **options)
