"""Writes the files of a run folder that say how the run was made."""

import platform
import shutil
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import h5py

from lightning_uq import __version__
from lightning_uq.data.shifts import Shift
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.loader import save_config
from lightning_uq.experiment.config.parsing import flatten
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch.devices import device_name
from lightning_uq.experiment.training.networks import Network
from lightning_uq.results.run_folder import RUN_FORMAT, RUN_VERSION, SPLITS
from lightning_uq.runtime.files import write_array, write_json
from lightning_uq.runtime.files.hdf5 import Hdf5Columns, write_hdf5
from lightning_uq.runtime.processes.provenance import provenance
from lightning_uq.runtime.settings import settings_at
from lightning_uq.strategies import STRATEGIES

_CHUNK_ROWS = 4096


def save_run(
    folder: Path,
    config: Config,
    data: EventDataModule,
    networks: Sequence[Network],
    test_cost: dict[str, Any],
) -> None:
    strategy = STRATEGIES[config.method]
    trained = networks[0].member.trained_as.fixed_settings()
    own = settings_at(config, trained) | method_settings(config) | config.detector.mixture_labels()
    for member, network in enumerate(networks):
        shutil.copytree(network.folder, folder / "members" / str(member))
    save_config(config, folder / "config.yaml")
    write_array(folder / "seen_images.npy", data.seen_event_hashes())
    record = {
        "title": strategy.title,
        "is_ensemble": strategy.is_ensemble,
        "samples": strategy.sample_count(config),
        "shared_settings": flatten(networks[0].shared_settings),
        "own_settings": flatten(own) | conditions_of(config),
        "networks": [network.key for network in networks],
        "data": {
            "fingerprint": data.fingerprint,
            "description": data.describe(),
            "bundled_sample": data.is_sample,
            "files": [file.record() for file in data.files],
            "events": {part: len(events) for part, events in vars(data.split).items()},
            "notes": data.notes(),
            **data.training_profile(),
        },
    }
    write_record(folder, config, record, test_cost)


def write_record(
    folder: Path, config: Config, record: dict[str, Any], test_cost: dict[str, Any]
) -> None:
    here = {
        "format": RUN_FORMAT,
        "format_version": RUN_VERSION,
        "testing": test_cost
        | {"batch_size": config.data.test_batch_size or config.data.batch_size},
        "device": device_name(config),
        "version": __version__,
        **provenance(),
        "versions": _versions(),
    }
    write_json(folder / "run.json", record | here)


def save_splits(folder: Path, data: EventDataModule) -> None:
    """Write which events were in which split: a group for each, with a row for each event."""
    with write_hdf5(folder / SPLITS) as output, output.writing() as file:
        names = [bytes(each.path) for each in data.files]
        file.create_dataset("files", data=names, dtype=h5py.string_dtype())
        for part, events in vars(data.split).items():
            number, entry = data.dataset.locate(events)
            columns = {"file": number, "event": entry} | data.dataset.event_ids(events)
            Hdf5Columns(file.create_group(part), _CHUNK_ROWS).append(columns, len(events))


def method_settings(config: Config) -> dict[str, Any]:
    """Return what determines a method's predictions besides its networks, with a user's code."""
    strategy = STRATEGIES[config.method]
    settings = settings_at(config, strategy.testing_settings)
    if strategy.trained_as() is not strategy or strategy.is_ensemble:
        settings |= settings_at(config, strategy.fixed_settings())
    if code := STRATEGIES.code_digest(strategy):
        settings |= {"aggregate": config.aggregate, "method_code": code}
    return settings


def conditions_of(config: Config) -> dict[str, Any]:
    """Return the shift and the calibration settings, where they are not the defaults."""
    sections = settings_at(config, ("calibration", "conformal"))
    if config.shift.strengths():
        sections["shift"] = {k: v for k, v in vars(config.shift).items() if v != vars(Shift())[k]}
    return flatten({name: values for name, values in sections.items() if values})


@cache
def _versions() -> dict[str, str]:
    # The first of two installed copies is the one that Python imports.
    found = {each.name: each.version for each in reversed(list(distributions())) if each.name}
    return {"python": platform.python_version()} | dict(sorted(found.items()))
