"""Predicts the events of some files, and writes them to one output that says what made it."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_uq import __version__
from lightning_uq.calibration.sample import Sample
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.data.readers.base import Notes
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.loader import flat_settings
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import warnings_of
from lightning_uq.experiment.evaluation.finished_run import (
    MACHINE_KEYS,
    REPORT_KEYS,
    calibration_for,
    for_events,
    warnings_of_code,
)
from lightning_uq.experiment.evaluation.inference import (
    file_columns,
    predict_batches,
    without_samples,
)
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.evaluation.prior import at_prior, prior_attributes, unlabelled_items
from lightning_uq.experiment.evaluation.streams import Stream
from lightning_uq.experiment.runs import (
    Run,
    calibration_about,
    data_record,
    load_model,
    load_novelty,
    load_seen_event_hashes,
    record_of,
    weights_digest,
)
from lightning_uq.metrics import significance
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.prediction_formats import write_as
from lightning_uq.runtime import ranks
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS

_MOST_VALUES_FOR_SIGNIFICANCE = 2**25
# These say where and how fast it runs, and decide no answer.
_IGNORED_KEYS = (
    *(*MACHINE_KEYS, *REPORT_KEYS),
    *("output", "data.path", "launch.", "slurm.", "calibration.name"),
)

_log = logging.getLogger(__name__)


@dataclass
class Written:
    """An output's number of rows, and the warnings and the readers' notes about its events."""

    rows: int = 0
    warnings: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=Counter)


class PriorError(InputError):
    """`prior.shares` cannot be applied, which is the fault of no single input."""


class Predictor:
    """A run with its calibration, loaded once for any number of outputs. Each rank has one.

    `sample_digest` is a hash of all the inputs, where the class shares are estimated from them.
    """

    def __init__(self, config: Config, run: Run, sample_digest: str = "") -> None:
        self._config, self._run, self._sample_digest = config, run, sample_digest
        self._calibration = calibration_for(run, config)
        self._about = calibration_about(run, config.calibration.name)
        self._novelty = load_novelty(run, config.calibration.name)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """What an output says of the run. `digest` changes with all that decides its answers."""
        config, run = self._config, self._run
        settings = {
            key: value
            for key, value in flat_settings(config).items()
            if not key.startswith(_IGNORED_KEYS)
        }
        deciding = {
            "version": __version__,
            "weights": weights_digest(run),
            "calibration_digest": self._about.get("digest", ""),
            "settings": json.dumps(settings, sort_keys=True),
        }
        if self._sample_digest:
            deciding["prior_sample_digest"] = self._sample_digest
        if self._novelty:
            deciding["novelty_digest"] = digest_of(self._novelty.held_out.record())
        code = (
            TASKS.code_digest(TASKS[config.task]),
            STRATEGIES.code_digest(STRATEGIES[config.method]),
        )
        return deciding | {
            "digest": digest_of([deciding, code]),
            "run_folder": run.path.resolve().name,
            "networks": record_of(run)["networks"],
            "calibration": self._about.get("name", ""),
        }

    def fit_prior(self, read_sample: Callable[[], Iterable[Sample]]) -> None:
        """Correct the calibration to any `prior.shares`, unless that is done. See `at_prior`."""
        if self._calibration and self._config.prior.shares and not self._calibration.prior:
            try:
                self._calibration = at_prior(
                    self._config, self._run, self._calibration, read_sample
                )
            except InputError as error:
                raise PriorError(str(error)) from error

    def unlabelled_items(self, stream: Stream) -> Sample:
        batches = stream.batches(self._config, data_record(self._run))
        return unlabelled_items(self._config, self._module, batches)

    def write(
        self, stream: Stream, output: Path, format: str, inputs: str, seed: int = 0
    ) -> Written:
        """Write the stream's predictions. Call it on every rank, after `fit_prior`.

        Args:
            stream: The events.
            output: The file to write.
            format: Its format.
            inputs: On rank 0, what `record_inputs` gives for the stream's files.
            seed: Added to each event's number, which seeds the random part of its APS sets.
        """
        config, trained = self._config, data_record(self._run)
        unknown: list[int] = []

        def append(batch: BatchPrediction) -> None:
            assert writer
            writer.append(batch, **file_columns(batch, stream.locate) | self._columns(batch, seed))
            if "significance" in batch.extras:
                unknown.append(int(batch.extras["significance"].isnan().sum()))

        written = None
        writing = write_as(format, output, classes=self._module.classes, files=stream.paths)
        with writing if ranks.is_global_zero() else nullcontext() as writer:
            reduce = partial(_with_significance, centre=config.duq.centre)
            batches = stream.batches(config, trained)
            predict_batches(config, self._module, batches, append, reduce=reduce)
            if writer:
                if not writer.rows:
                    append(BatchPrediction.empty(self._module.classes))
                written = Written(writer.rows, stream.differences(trained), stream.notes)
                if any(unknown):
                    written.warnings.append(
                        f"The significance of {sum(unknown):,} rows is NaN, since their passes "
                        "were too many to hold at once. Lower data.test_batch_size, or the passes."
                    )
                writer.set_attributes(
                    **self.attributes | {"inputs": inputs} | self._verdict(stream, written)
                )
        return ranks.broadcast(written)

    def _columns(self, batch: BatchPrediction, seed: int) -> dict[str, np.ndarray]:
        """Return the columns that `predict` has beyond those of a run's own predictions."""
        columns = {} if "valid" in batch.metadata else {"valid": np.ones(len(batch.probs), bool)}
        if self._novelty and not len(batch.probs):
            columns["novelty_p"] = np.zeros(0)
        if self._calibration:
            scaling, kind = self._config.calibration.scaling, self._config.conformal.kind
            scaled = self._calibration.apply(
                replace(batch, event=batch.event + seed), scaling, kind
            )
            columns["calibrated_probs"], columns["prediction_set"] = scaled
        return columns

    def _verdict(self, stream: Stream, written: Written) -> dict[str, Any]:
        """Return the attributes that say how far to trust the output, once its events are read."""
        config, known = self._config, warnings_of_code(self._run, self._config)
        attributes: dict[str, Any] = {"seen_events": int(np.isin(stream.hashes, self._seen).sum())}
        if calibration := self._calibration:
            unlike = stream.differences(self._about["profile"])
            judged = for_events(calibration, stream.hashes, unlike)
            written.warnings += [f"{note}." for note in judged.notes[len(calibration.notes) :]]
            known += warnings_of(calibration, config)
            attributes |= prior_attributes(calibration) | {
                "scaling": config.calibration.scaling,
                "set_kind": config.conformal.kind,
                "set_level": calibration.level,
                "set_guaranteed": judged.guaranteed,
            }
        if self._novelty:
            attributes["novelty_smallest_p"] = self._novelty.smallest_p
        return attributes | {"warnings": "\n".join(known + written.warnings)}

    @cached_property
    def _module(self) -> Any:
        module = build_module(self._config, load_model(self._run))
        module.most_kept_values = _MOST_VALUES_FOR_SIGNIFICANCE
        module.novelty = self._novelty
        return module

    @cached_property
    def _seen(self) -> np.ndarray:
        # An empty event has the hash 0.
        return np.setdiff1d(load_seen_event_hashes(self._run), [0])


def log_findings(warnings: Sequence[str], notes: Sequence[str]) -> None:
    for warning in warnings:
        _log.warning(warning)
    for line in notes:
        _log.info(f"Note: {line}.")


def _with_significance(batch: BatchPrediction, centre: str) -> BatchPrediction:
    """Replace the samples by the significance of each answer, or by NaN if they were not kept."""
    batch = batch.cpu()
    if batch.samples is not None and batch.by_sample_count:
        z = significance(batch.samples, batch.predicted, centre).z
        batch.extras["significance"] = torch.from_numpy(z)
    elif batch.by_sample_count:
        batch.extras["significance"] = torch.full_like(batch.entropy, torch.nan)
    return without_samples(batch)
