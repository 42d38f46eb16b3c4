"""Lightning's Trainer, on ranks that are already running, and without its banners."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch.devices import this_device
from lightning_uq.experiment.training.checkpoints import SafeCheckpoints
from lightning_uq.runtime import ranks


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


@contextmanager
def quiet_trainer(config: Config, *callbacks: Callback) -> Iterator[Trainer]:
    info = ranks.current()
    settings: dict[str, Any] = asdict(config.trainer) | {
        "accelerator": this_device(config).type,
        "devices": info.devices,
        "num_nodes": info.nodes,
        "deterministic": "warn" if config.trainer.deterministic else False,
        "strategy": "auto",
    }
    if info.world_size > 1:
        # Some settings leave a layer idle. Statistics are copied once, before each validation.
        settings["strategy"] = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield Trainer(
                **settings,
                callbacks=list(callbacks),
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                # Lightning's sampler would repeat events to even out the ranks.
                use_distributed_sampler=False,
                plugins=[ExternalLaunchEnvironment(), SafeCheckpoints()],
            )
    except SIGTERMException:
        # Lightning's own exit has status 0, which a batch system takes for success.
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def reseed(*numbers: int) -> None:
    """Make torch's random draws follow from these numbers alone."""
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
