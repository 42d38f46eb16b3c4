"""Logs a run to W&B. An error in W&B gives a warning, and never stops the run."""

import logging
import netrc
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self
from urllib.parse import urlsplit

from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.tracking import charts
from lightning_uq.experiment.tracking.artifacts import staging_in
from lightning_uq.results.run_folder import Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.tasks.config import output_folder
from lightning_uq.tasks.module.test_metrics import logged_values

_ID_FILE = "wandb.json"
# The client still takes a login that was stored under this name.
_FORMER_DEFAULT_HOST = "api.wandb.ai"
_MIN_KEY_LENGTH = 40

_Content = Callable[[], dict[str, Any]]
_log = logging.getLogger(__name__)


def wandb_mode(config: Config) -> str:
    """Resolve `wandb.mode` without contacting a server. `auto` is online if logged in."""
    if config.wandb.mode != "auto":
        return config.wandb.mode
    if mode := os.environ.get("WANDB_MODE"):
        return mode
    # The commands `wandb offline` and `wandb disabled` write to W&B's settings files.
    if (mode := _client_settings().mode) != "online":
        return mode
    return "online" if is_logged_in() else "offline"


def is_logged_in() -> bool:
    settings = _client_settings()
    if settings.api_key or settings.identity_token_file:
        return True
    hosts = [urlsplit(settings.base_url).netloc]
    if settings.base_url == _import_wandb().Settings().base_url:
        hosts.append(_FORMER_DEFAULT_HOST)
    path = Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    try:
        login = next(filter(None, map(netrc.netrc(str(path)).authenticators, hosts)), None)
    except FileNotFoundError:
        return False
    except (netrc.NetrcParseError, OSError, ValueError):
        # The error's own message can quote a password.
        _log.warning(f"{path} cannot be read, so any W&B login in it is not used.")
        return False
    return login is not None and len(login[2] or "") >= _MIN_KEY_LENGTH


def _client_settings() -> Any:
    """Read W&B's settings as `wandb.setup` does, without starting its service."""
    folder = os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb"
    settings = _import_wandb().Settings(silent=True, settings_system=f"{folder}/settings")
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    return settings


def is_under_agent() -> bool:
    return "WANDB_SWEEP_ID" in os.environ


class Tracker:
    """Logs to W&B from global rank zero. It does nothing if W&B is disabled or has failed.

    Args:
        config: The run's settings.
        name: Its name in W&B.
        job_type: Its job type in W&B.
        extra_config: Further entries for its W&B config.
        resume: A folder that keeps the W&B run id, so that a restart continues the same run.
        steps: The step metric (x axis) for each pattern of logged keys.
    """

    def __init__(
        self,
        config: Config,
        name: str,
        job_type: str,
        extra_config: Mapping[str, Any],
        resume: Path | None,
        steps: Mapping[str, str] | None = None,
    ) -> None:
        self._steps = steps or {"train/*": "epoch", "val/*": "epoch"}
        self._config, self._resume = config, resume
        settings = asdict(config) | dict(extra_config)
        self._init_args = {"name": name, "job_type": job_type, "config": settings}
        self._run: Any = None
        self._logged: list[_Content] = []
        self._has_failed = False
        if ranks.is_global_zero() and (mode := wandb_mode(config)) != "disabled":
            with self._warn_on_error():
                self._start(mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._run:
            with self._warn_on_error():
                self._run.finish(exit_code=int(error is not None))

    def log_epoch(self, member: int, epoch: Epoch) -> None:
        """Log one epoch. An ensemble's members are logged in turn under the same keys."""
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
            self.log(partial(dict, logged_values(record, f"{name}/")))

    def log(self, content: _Content) -> None:
        """`content` is called only if there is a run to log to."""
        if not self._run or self._has_failed:
            return
        self._logged.append(content)
        with self._warn_on_error():
            try:
                self._send(content)
            except Exception as error:
                # Logging a table contacts the server, so in an outage it is not even saved locally.
                if self._run.offline:
                    raise
                run_id = self._run.id
                self._run.finish()
                self._discard_online_run(run_id, error)
                self._open("offline", run_id)

    def _start(self, mode: str) -> None:
        run_id = secrets.token_hex(6)
        if self._resume and (self._resume / _ID_FILE).exists():
            run_id = read_json(self._resume / _ID_FILE)
            # A restart logs everything again, from the first epoch on.
            self._remove_runs(f"offline-run-*-{run_id}")
        try:
            self._open(mode, run_id)
        except Exception as error:
            if mode != "online":
                raise
            self._discard_online_run(run_id, error)
            # The client holds on to the id of a run that failed to start.
            self._open("offline", secrets.token_hex(6))

    def _discard_online_run(self, run_id: str, error: Exception) -> None:
        _log.warning(f"W&B failed, so this run is logged offline, for `sync` later: {error}")
        self._run = None
        self._remove_runs(f"run-*-{run_id}")

    def _remove_runs(self, pattern: str) -> None:
        for folder in (output_folder(self._config) / "wandb").glob(pattern):
            shutil.rmtree(folder)

    def _open(self, mode: str, run_id: str) -> None:
        if self._resume:
            write_json(self._resume / _ID_FILE, run_id)
        wandb, options = _import_wandb(), self._config.wandb
        _replace_unwritable_folders(output_folder(self._config) / "wandb")
        # Without timeouts, the client waits for ever for a server that is down.
        timeouts = {"init_timeout": options.timeout, "finish_timeout": options.timeout}
        self._run = wandb.init(
            **self._init_args,
            mode=mode,
            id=run_id,
            resume="allow" if mode == "online" else None,
            project=options.project,
            entity=options.entity,
            group=options.group,
            dir=output_folder(self._config),
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", **timeouts),
        )
        for curve, step in self._steps.items():
            self._run.define_metric(curve, step_metric=step)
        for content in self._logged:
            self._send(content)

    def _send(self, content: _Content) -> None:
        with staging_in(Path(self._run.dir).parent):
            self._run.log(content())

    @contextmanager
    def _warn_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, and none may stop a training
            self._has_failed = True
            _log.warning(f"W&B failed, so this run is saved only on disk: {error}")


def _replace_unwritable_folders(home: Path) -> None:
    """W&B keeps its logs and data in the user's home, which in a container is read-only."""
    from wandb import env

    for name, usual in ((env.DATA_DIR, env.get_data_dir), (env.CACHE_DIR, env.get_cache_dir)):
        try:
            Path(usual()).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=usual()).close()
        except OSError:
            os.environ[name] = str(home.absolute() / name.lower())


def _import_wandb() -> Any:
    """Import wandb on first use, as that takes a second, with error reporting off by default."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb
