"""Measures how well a model's uncertainty detects out-of-distribution (OOD) items."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_uq.calibration.novelty import Novelty
from lightning_uq.data.inputs.relabelling import IN_DISTRIBUTION, OOD
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import own_data, with_own_detector
from lightning_uq.experiment.evaluation.inference import Listener, predict_batches
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.evaluation.ood.novelty import fit_run_novelty
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Model, Run, load_model, load_novelty
from lightning_uq.metrics.ood import OodDetection, OodErrors
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.prediction import BatchPrediction, Prediction
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.runtime.progress import progress

SCORES = ("entropy", "epistemic", "max_probability", "vacuity", "novelty")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OodSet:
    """Events whose items with a label of at least `min_label` are OOD. `which` describes them."""

    name: str
    which: str
    data: EventDataModule
    min_label: int


def find_ood_set(config: Config, tested: EventDataModule) -> OodSet | None:
    """Build the OOD set from `ood.path`, or else from the test items in `data.leave_out`."""
    ood_config, left_out = deepcopy(config), config.data.leave_out
    if config.ood.path:
        name = ", ".join(Path(path).name for path in config.ood.path)
        ood_config.data.path = config.ood.path
        # Otherwise left-out pions in these events would be counted with a set of kaons.
        ood_config.data.leave_out = None
        data = build_data(ood_config, testing=True, ood_labels=True).for_testing_only()
    elif left_out:
        name = f"left-out {', '.join(left_out)}"
        data = build_data(ood_config, testing=True, ood_labels=True).testing_on(tested.split.test)
    else:
        return None
    if not data.dataset.scored[data.split.test].any():
        raise InputError(f"{name} has no item that this task classifies")
    has_ood = any((batch.label == OOD).any() for batch in data.in_order(data.split.test))
    if not config.ood.path and not has_ood:
        _log.warning(f"The tested events have no {name}, so there are no OOD items to detect.")
        return None
    data = data.shifted(config.shift)
    if has_ood and (config.ood.items == "auto" or not config.ood.path):
        return OodSet(name, "those of no trained class", data, OOD)
    return OodSet(name, "all its items", data, IN_DISTRIBUTION)


def novelty_of(config: Config, run: Run) -> Novelty | None:
    """Return the run's novelty. For a run without one, fit it now if the run's data is at hand."""
    if novelty := load_novelty(run, config.calibration.name):
        return novelty
    try:
        data = own_data(with_own_detector(config, run), run)
    except InputError:
        _log.info(f"Note: {run.path} has no reference set for novelty. `calibrate` gives it one.")
        return None
    return on_devices(config, fit_run_novelty, load_model(run), data)


def score_ood(
    config: Config,
    model: Model,
    novelty: Novelty | None,
    test_data: EventDataModule,
    sets: Sequence[OodSet],
) -> list[dict[str, Any]]:
    """Score each OOD set against the labelled items of `test_data`. Call it on every rank."""
    metrics, rows = [_OodMetrics() for _ in sets], []
    module = build_module(config, model)
    module.novelty = novelty

    def test(data: EventDataModule, *listeners: Listener) -> None:
        batches = progress(data.in_order(data.split.test), label="testing", unit="batch")
        predict_batches(config, module, batches, *listeners)

    test(test_data, *(partial(each.add, 0, False) for each in metrics))
    for ood_set, each in zip(sets, metrics, strict=True):
        test(ood_set.data, partial(each.add, ood_set.min_label, True))
        rows.append({"set": ood_set.name, "which": ood_set.which} | each.result())
    return ranks.broadcast(rows)


class _OodMetrics:
    def __init__(self) -> None:
        self._scores: dict[str, OodDetection] = defaultdict(OodDetection)
        self._errors: dict[str, OodErrors] = defaultdict(OodErrors)
        self._items, self._events = [0, 0], [0, 0]

    def add(self, min_label: int, is_ood: bool, batch: BatchPrediction) -> None:
        weight = torch.from_numpy(checked_weights(batch.weight, len(batch.label)))
        rows = (batch.label >= min_label) & (weight > 0)
        self._items[is_ood] += int(rows.sum())
        self._events[is_ood] += len(batch.event[rows].unique())
        kind = torch.full_like(rows, is_ood)[rows]
        for name, score in _scores(batch).items():
            self._scores[name].update(score[rows], kind, weight[rows])
            self._errors[name].update(score[rows], kind, batch.event[rows], weight[rows])

    def result(self) -> dict[str, Any]:
        values = {
            name: to_jsonable(score.compute() | self._errors[name].compute(), 17)
            for name, score in self._scores.items()
        }
        counts = {"known_items": self._items[0], "unknown_items": self._items[1]}
        counts |= {"known_events": self._events[0], "unknown_events": self._events[1]}
        return counts | {
            f"{metric}_{name}{suffix}": values.get(name, {}).get(metric + suffix)
            for name in SCORES
            for metric in ("auroc", "fpr95")
            for suffix in ("", "_error")
        }


def _scores(prediction: Prediction) -> dict[str, Tensor]:
    """Return the method's OOD scores, from 0 (certain) to 1 (uncertain)."""
    max_entropy = math.log(prediction.probs.shape[1])
    # This is 1 − max(p), summed so that it stays precise where max(p) rounds to 1.
    rest = prediction.probs.sort(dim=1).values[:, :-1].sum(dim=1)
    scores = {"entropy": prediction.entropy / max_entropy, "max_probability": rest}
    if "vacuity" in prediction.extras:
        scores["vacuity"] = prediction.extras["vacuity"]
    if prediction.by_sample_count or "vacuity" in scores:
        scores["epistemic"] = prediction.epistemic / max_entropy
    if "novelty_p" in prediction.extras:
        scores["novelty"] = 1 - prediction.extras["novelty_p"]
    return scores
