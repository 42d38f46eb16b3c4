"""`sync`: upload offline runs to W&B."""

import logging
import os
import subprocess
import sys
from pathlib import Path

from lightning_uq.errors import InputError, TrialError
from lightning_uq.experiment.tracking.artifacts import follow_move
from lightning_uq.experiment.tracking.tracker import is_logged_in

_log = logging.getLogger(__name__)


def sync(folder: str | os.PathLike[str]) -> int:
    """Upload the W&B runs under a folder that have not reached a server, and count them."""
    files = sorted(Path(folder).expanduser().absolute().glob("**/wandb/*run-*/run-*.wandb"))
    files = [file for file in files if not file.parent.is_symlink()]
    if not files:
        raise InputError(f"{folder} holds no W&B runs. Give a sweep's output folder.")
    require_server("sync")
    if not (waiting := [file for file in files if not _is_synced(file)]):
        return 0
    for file in waiting:
        try:
            follow_move(file)
        except (OSError, ValueError) as error:
            _log.warning(f"If {file.parent} has moved, its tables cannot be uploaded: {error}")
    # An online run is uploaded again too, since an outage may have cut it short.
    command = [sys.executable, "-m", "wandb", "sync", "--yes", "--include-online"]
    subprocess.run([*command, *(file.parent for file in waiting)], stdout=2, check=False)
    if left := sum(not _is_synced(file) for file in waiting):
        raise TrialError(f"{left} of {len(waiting)} runs were not uploaded. Try again later.")
    return len(waiting)


def _is_synced(file: Path) -> bool:
    return file.with_name(f"{file.name}.synced").exists()


def require_server(command: str) -> None:
    if (mode := os.environ.get("WANDB_MODE", "online")) != "online":
        raise InputError(f"`{command}` contacts W&B, but WANDB_MODE is {mode}. Unset it.")
    if not is_logged_in():
        raise InputError(f"`{command}` needs a W&B account. Run `wandb login` first.")
