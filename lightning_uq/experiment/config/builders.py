"""Builds the runner's DataModule from a config."""

from dataclasses import replace

from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config


def build_data(config: Config, **options: bool) -> EventDataModule:
    """With `trainer.fast_dev_run`, a run is also calibrated and tested on that many batches."""
    data = EventDataModule(config, **options)
    if config.trainer.fast_dev_run and not options.get("testing"):
        batch_size = config.data.test_batch_size or config.data.batch_size
        kept, split = slice(config.trainer.fast_dev_run * batch_size), data.split
        parts = {name: getattr(split, name)[kept] for name in ("val", "test", "calibration")}
        data.split = replace(split, **parts)
    return data
