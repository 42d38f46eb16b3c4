"""All that determines a network's weights. Its hash is the network's name."""

import hashlib
import logging
from typing import Any

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.class_paths import find_class
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch.devices import rank_count
from lightning_uq.networks.fine_tuning import starting_member, weight_files
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.runtime.settings import in_effect, settings_at
from lightning_uq.runtime.user_code.digest import code_digest
from lightning_uq.strategies import STRATEGIES, Member
from lightning_uq.strategies.ensembles import member_seeds
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import output_folder

# Raise this whenever the same settings and data would train other weights.
_TRAINING_REVISION = 1
# The split itself counts, and not the settings that may have drawn it.
_SPLIT_SETTINGS = (
    *("val_fraction", "test_fraction", "calibration_fraction"),
    *("min_val_events", "max_train_events", "split_seed"),
)
# The fingerprint covers what these choose.
_READING_SETTINGS = ("path", "products", "num_workers", "cache", "cache_workers", "test_batch_size")
# These say where a network trains, and what is shown of it. Every other setting counts.
_NEUTRAL = {
    "data": (*_READING_SETTINGS, *_SPLIT_SETTINGS),
    "model": ("engine",),
    "trainer": (
        *("accelerator", "devices", "num_nodes", "strategy", "deterministic", "benchmark"),
        *("logger", "log_every_n_steps", "default_root_dir", "profiler", "detect_anomaly"),
        *("enable_progress_bar", "enable_model_summary", "num_sanity_val_steps"),
    ),
}

_log = logging.getLogger(__name__)


def shared_settings(config: Config, data: EventDataModule) -> dict[str, Any]:
    """Return the part of the recipe that is the same for all methods and seeds of a comparison."""
    settings = in_effect(config)
    for section, names in _NEUTRAL.items():
        for name in names:
            settings.get(section, {}).pop(name, None)
    settings["trainer"]["precision"] = config.trainer.precision.removesuffix("-true")
    if callbacks := config.trainer.callbacks:
        settings["trainer"]["callbacks"] = digest_of(list(map(_callback_identity, callbacks)))
    sections = ("data", "optim", "trainer", *TASKS[config.task].sections)
    recipe = {
        "task": config.task,
        # Batch norm sees only its own rank's share of a batch.
        "ranks": rank_count(config),
        "fingerprint": data.fingerprint,
        "split": data.split_digest(),
        "inputs": data.dataset.identity,
        "revision": _TRAINING_REVISION,
    } | {name: settings[name] for name in sections}
    recipe |= config.detector.conditions()
    if code := _task_code(config):
        recipe["code"] = code
    if config.init_from:
        files = weight_files(config.init_from)
        recipe["init_from"] = digest_of([hashlib.sha256(f.read_bytes()).hexdigest() for f in files])
    if config.freeze:
        recipe["freeze"] = sorted(config.freeze)
    return recipe


def own_settings(config: Config, member: Member) -> dict[str, Any]:
    """Return the part of the recipe that comes from the member's strategy and seed."""
    strategy = member.trained_as
    recipe = settings_at(config, strategy.fixed_settings())
    recipe |= {"loss": strategy.method, "seed": member.seed, "resample": member.resample}
    recipe |= config.detector.mixture()
    if code := STRATEGIES.code_digest(strategy):
        recipe["loss_code"] = code
    if config.init_from:
        recipe["init_member"] = starting_member(config.init_from, member.seed, member_seeds(config))
    return recipe


def _callback_identity(entry: str) -> list[str]:
    callback = find_class("trainer.callbacks", entry)
    return (
        [entry] if callback.__module__.startswith("lightning.") else [entry, code_digest(callback)]
    )


def _task_code(config: Config) -> str | None:
    """Return the hash of a user's task, or None if its networks go by their settings alone.

    Release 0.3.0 stored no hash. Its networks are taken to have the first code seen with them.
    """
    if not (code := TASKS.code_digest(TASKS[config.task])):
        return None
    networks = output_folder(config) / "networks"
    note = networks / f".code-{config.task}.json"
    if not note.exists():
        recipes = (read_json(path)["recipe"] for path in networks.glob("[!.]*/network.json"))
        if not any(each["task"] == config.task and "code" not in each for each in recipes):
            return code
        _log.warning(
            f"The {config.task} networks in {networks} do not record their code, and are taken to "
            "have today's. If you have changed it since they were trained, use a new `output`."
        )
        write_json(note, code)
    return None if read_json(note) == code else code
