"""Builds Lightning's Trainer for ranks that are already running, without its banners."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import distributed

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch.devices import this_device
from lightning_uq.experiment.training.checkpoints import SafeCheckpoints
from lightning_uq.runtime import ranks

_QUIET: dict[str, Any] = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
_LOG_LEVELS = {
    "lightning.pytorch": logging.ERROR,
    "lightning.fabric": logging.ERROR,
    "lightning.pytorch.callbacks.model_summary": logging.INFO,
}


class ExternalLaunchEnvironment(LightningEnvironment):
    """Keeps Lightning from starting processes, and from reading Slurm's variables its own way."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return ranks.current().local_rank

    def node_rank(self) -> int:
        return ranks.current().node_rank

    def teardown(self) -> None:
        pass


class UsualSigterm(Callback):
    """Puts back the handler of SIGTERM that Lightning replaces.

    Lightning's sets a flag that its predict loop never reads. On several ranks it also starts a
    broadcast, which can cross the ranks' exchange of gradients.
    """

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _set_signal_handler(signal.SIGTERM, self._handler)

    on_predict_start = on_train_start


@contextmanager
def quiet_trainer(config: Config, *, use_ddp: bool = False, **arguments: Any) -> Iterator[Trainer]:
    """Yield a Trainer on this rank's device. With one rank, it uses DDP only if `use_ddp`."""
    info, device = ranks.current(), this_device(config)
    strategy: Any = "auto"
    if use_ddp or info.world_size > 1:
        # Some settings leave a layer idle. Statistics are copied once, before each validation.
        strategy = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
    deterministic: Any = "warn" if config.trainer.deterministic else False
    needs_group = use_ddp and not distributed.is_initialized()
    if needs_group:
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    try:
        with _silenced(), _usual_signals():
            yield Trainer(
                **_QUIET | {"deterministic": deterministic} | arguments,
                accelerator=device.type,
                devices=info.devices,
                num_nodes=info.nodes,
                strategy=strategy,
                precision=config.trainer.precision,  # type: ignore[arg-type]
                plugins=[ExternalLaunchEnvironment(), SafeCheckpoints()],
            )
    except MisconfigurationException as error:
        raise InputError(f"trainer: {error}") from error
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned on metric"):
            raise InputError(f"trainer.callbacks: {error}") from error
        raise
    finally:
        if needs_group:
            distributed.destroy_process_group()


@contextmanager
def _silenced() -> Iterator[None]:
    before = {name: logging.getLogger(name).level for name in _LOG_LEVELS}
    try:
        for name, level in _LOG_LEVELS.items():
            logging.getLogger(name).setLevel(level)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def _usual_signals() -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM and 1 on Ctrl-C, and then ignores Ctrl-C."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in handlers.items():
            _set_signal_handler(number, handler)


def _set_signal_handler(number: signal.Signals, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)
