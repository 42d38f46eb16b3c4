"""The content of `metrics.json`, from a stream of answers."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_uq.calibration.coverage import Coverage
from lightning_uq.calibration.fitted import Calibration, event_noise
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.inference import BatchPrediction
from lightning_uq.experiment.evaluation.models import DISAGREEMENTS, MIXED
from lightning_uq.experiment.runs import Mixture, Model
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.results.summary import ROWS_AT_A_TIME
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.tasks import TASKS

_ALL_DIGITS = 17


class TestMetrics:
    """With `in_full`, it also tallies what `calibration.json` has for the report."""

    def __init__(
        self,
        config: Config,
        model: Model,
        calibration: Calibration | None,
        *,
        in_full: bool = False,
    ) -> None:
        task = TASKS[config.task]
        self._config, self._model, self._calibration = config, model, calibration
        self._card = StandardMetrics(task.classes, each_class=task.reports_each_class)
        self._scalings = calibration.scalings if calibration else {}
        self._scaled = {name: StandardMetrics(task.classes) for name in self._scalings}
        kinds = calibration.sets if calibration else ()
        self._coverage = {
            kind: Coverage(task.classes)
            for kind in kinds
            if in_full or kind == config.conformal.kind
        }
        self._resampler = PoissonBootstrap(task.classes) if in_full else None
        self._sums = dict.fromkeys(["entropy", *DISAGREEMENTS * isinstance(model, Mixture)], 0.0)
        self._waiting: list[tuple[ItemArrays, np.ndarray]] = []
        self._rows = 0

    def add(self, answers: BatchPrediction) -> None:
        prediction, scored = answers.prediction, answers.label >= 0
        for name in self._sums:
            values = prediction.extras.get(name, prediction.entropy)
            self._sums[name] += values.numpy()[scored].sum()
        columns = prediction.probs.numpy(), answers.label, prediction.predicted.numpy()
        noise = event_noise(answers.event)
        self._waiting.append((ItemArrays(*columns, answers.event).where(scored), noise[scored]))
        self._rows += len(noise)
        if self._rows >= ROWS_AT_A_TIME:
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        parts, noises = zip(*self._waiting, strict=True)
        rows, noise, self._waiting, self._rows = (
            ItemArrays.joined(parts),
            np.concatenate(noises),
            [],
            0,
        )
        self._card.update(*map(torch.from_numpy, (rows.probs, rows.label, rows.predicted)))
        if not self._calibration:
            return
        for name, scaling in self._scalings.items():
            probs = scaling(rows.probs)
            # A temperature changes no answer, and so leaves a vote standing.
            answer = rows.predicted if name == "temperature" else probs.argmax(axis=1)
            self._scaled[name].update(*map(torch.from_numpy, (probs, rows.label, answer)))
            if self._resampler and name == "temperature":
                self._resampler.add(replace(rows, probs=probs))
        for kind, coverage in self._coverage.items():
            coverage.add(self._calibration.sets[kind](rows.probs, noise), rows.label, rows.event)

    @property
    def mean_entropy(self) -> float:
        self._flush()
        return float(self._sums["entropy"] / self._card.items)

    def metrics(self) -> dict[str, Any]:
        self._flush()
        config, calibration = self._config, self._calibration
        method = MIXED if isinstance(self._model, Mixture) else config.method
        run: dict[str, Any] = {"task": config.task, "method": method, "seed": config.seed}
        metrics: dict[str, Any] = run | {"members": len(self._model)} | self._card.compute()
        if calibration:
            metrics |= {name: card.compute() for name, card in self._scaled.items()}
            metrics["temperature"]["value"] = self._scalings["temperature"].temperature
            metrics["conformal"] = {
                "level": calibration.level,
                "score": config.conformal.score,
                "per_class": config.conformal.per_class,
                "guaranteed": calibration.guaranteed and not config.shift.strengths(),
                "events": calibration.events,
            } | self._coverage[config.conformal.kind].result()
        if isinstance(self._model, Mixture):
            metrics["structure"] = self._structure(self._model)
        return metrics

    def calibration_record(self) -> dict[str, Any]:
        self._flush()
        assert self._calibration
        assert self._resampler
        with np.errstate(invalid="ignore", divide="ignore"):
            resampled = to_jsonable(self._resampler.deviations())
        return {
            "fit": self._calibration.record(),
            "sets": {kind: coverage.result() for kind, coverage in self._coverage.items()},
            "temperature": resampled,
        }

    def _structure(self, mixture: Mixture) -> dict[str, Any]:
        means = {name: np.float64(self._sums[name]) / self._card.items for name in DISAGREEMENTS}
        between = np.maximum(means["architecture_variance"], 0)
        with np.errstate(invalid="ignore"):
            means["architecture_share"] = between / (between + means["seed_variance"])
        return {"architectures": len(set(mixture.architectures))} | to_jsonable(means, _ALL_DIGITS)
