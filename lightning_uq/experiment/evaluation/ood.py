"""How well a model's uncertainty flags items of kinds that it was not trained on."""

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

from lightning_uq.data.inputs.relabelling import IN_DISTRIBUTION, OOD
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.inference import BatchPrediction
from lightning_uq.experiment.evaluation.test_loop import run_test
from lightning_uq.experiment.runs import Model
from lightning_uq.metrics.ood import OodDetection
from lightning_uq.prediction import Prediction
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import to_jsonable

SCORES = ("entropy", "epistemic", "max_probability", "vacuity")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OodSet:
    """Events whose items with a flag of `lowest` or more count as unknown, and which in words."""

    name: str
    which: str
    data: EventDataModule
    lowest: int


def find_ood_set(config: Config, tested: EventDataModule) -> OodSet | None:
    """Those of `ood.path`, or else the tested events' items that were left out of training."""
    other, left_out = deepcopy(config), config.data.leave_out
    if config.ood.path:
        other.data.path, name = config.ood.path, ", ".join(Path(p).name for p in config.ood.path)
        # Or a set of kaons would be watered down by the left-out pions of its events.
        other.data.leave_out = None
        data = build_data(other, testing=True, ood_labels=True).for_testing_only()
    elif left_out:
        name = f"left-out {', '.join(left_out)}"
        data = build_data(other, testing=True, ood_labels=True).testing_on(tested.split.test)
    else:
        return None
    if not data.dataset.scored[data.split.test].any():
        raise InputError(f"{name} has no item that this task answers for")
    flags = (batch.label for batch in data.test_dataloader())
    has_some = any(bool((each == OOD).any()) for each in flags)
    if not config.ood.path and not has_some:
        _log.warning(f"The tested events have no {name}, so there is nothing unknown to flag.")
        return None
    data = data.shifted(config.shift)
    if has_some and (config.ood.items == "auto" or not config.ood.path):
        return OodSet(name, "those of no trained class", data, OOD)
    return OodSet(name, "all its items", data, IN_DISTRIBUTION)


def score_ood(
    config: Config, model: Model, known: EventDataModule, sets: Sequence[OodSet]
) -> list[dict[str, Any]]:
    """Each set against the scored test items of `known`. Every rank takes part."""
    tallies = [_Tally() for _ in sets]
    run_test(config, model, known, *(partial(tally.add, 0, False) for tally in tallies))
    for each, tally in zip(sets, tallies, strict=True):
        run_test(config, model, each.data, partial(tally.add, each.lowest, True))
    return ranks.broadcast(
        [
            {"set": each.name, "which": each.which} | tally.result()
            for each, tally in zip(sets, tallies, strict=True)
        ]
    )


class _Tally:
    def __init__(self) -> None:
        self._scores: dict[str, OodDetection] = defaultdict(OodDetection)
        self._items = [0, 0]

    def add(self, lowest: int, is_unknown: bool, answers: BatchPrediction) -> None:
        rows = torch.from_numpy(answers.label >= lowest)
        self._items[is_unknown] += int(rows.sum())
        for name, score in _scores(answers.prediction).items():
            self._scores[name].update(score[rows], torch.full_like(rows, is_unknown)[rows])

    def result(self) -> dict[str, Any]:
        found = {name: to_jsonable(score.compute(), 17) for name, score in self._scores.items()}
        return {"known_items": self._items[0], "unknown_items": self._items[1]} | {
            f"{figure}_{name}": found.get(name, {}).get(figure)
            for name in SCORES
            for figure in ("auroc", "fpr95")
        }


def _scores(prediction: Prediction) -> dict[str, Tensor]:
    """Those that the method has, from 0 to 1 and rising with doubt."""
    most = math.log(prediction.probs.shape[1])
    # The sum of the others keeps its precision where the largest rounds to 1.
    rest = prediction.probs.sort(dim=1).values[:, :-1].sum(dim=1)
    scores = {"entropy": prediction.entropy / most, "max_probability": rest}
    if "vacuity" in prediction.extras:
        scores["vacuity"] = prediction.extras["vacuity"]
    if prediction.by_sample_count or "vacuity" in scores:
        scores["epistemic"] = prediction.epistemic / most
    return scores
