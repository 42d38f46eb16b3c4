"""`forward`, and the test and predict hooks."""

import logging
import math
from abc import abstractmethod
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_uq.detector.repeats import RepeatedBatch
from lightning_uq.errors import InputError
from lightning_uq.networks.modes import evaluation_mode
from lightning_uq.prediction import BatchPrediction
from lightning_uq.runtime import ranks
from lightning_uq.runtime.precision import without_autocast
from lightning_uq.runtime.seeding import derive_seed, seeded
from lightning_uq.tasks.module.detector_draws import predict_over_draws
from lightning_uq.tasks.module.test_metrics import TestMetrics, logged_values
from lightning_uq.tasks.module.training import TrainingModule

_log = logging.getLogger(__name__)


class InferenceModule(TrainingModule):
    """Predicts with its strategy, and with the calibration of its run if it has one."""

    reports_each_class: ClassVar[bool] = False

    def forward(self, batch: Any) -> BatchPrediction:
        """Return the prediction for a batch, in evaluation mode and without gradients.

        With a calibration, `probs` is scaled, and `extras` has `raw_probs` and `prediction_set`.
        The entropies stay those of the raw probabilities, as in the run's files and report.
        With a `novelty`, `extras` has `novelty_p`.
        """
        batch = self._on_device(batch)
        prediction = self._uncalibrated(batch)
        if self.novelty:
            p_values: Any = [] if is_empty(batch) else self.novelty(self.item_features(batch))
            novelty_p = torch.as_tensor(p_values, dtype=torch.float64).to(prediction.probs.device)
            prediction = replace(prediction, extras=prediction.extras | {"novelty_p": novelty_p})
        if not self.calibration or not len(prediction.probs):
            return prediction
        scaling = self.config.calibration.scaling
        arrays = self.calibration.apply(prediction, scaling, self.config.conformal.kind)
        probs, sets = (torch.from_numpy(each).to(self.device) for each in arrays)
        return replace(
            prediction,
            probs=probs,
            # A temperature changes no answer, and so leaves a vote standing.
            predicted=prediction.predicted if scaling == "temperature" else probs.argmax(dim=1),
            extras=prediction.extras | {"raw_probs": prediction.probs, "prediction_set": sets},
        )

    @abstractmethod
    def novelty_features(self, network: nn.Module, batch: Any) -> Tensor:
        """Return the features `[items, width]` in which novelty is measured."""

    @torch.no_grad()
    def item_features(self, batch: Any) -> Tensor:
        """Return the first network's `novelty_features` in float32, with nothing left to chance."""
        batch = self._on_device(batch)
        batch = batch.nominal if isinstance(batch, RepeatedBatch) else batch
        with (
            evaluation_mode(self),
            seeded(0, self.device),
            without_autocast(self.device),
        ):
            features = self.novelty_features(self.networks[0], batch)
        if features.ndim != 2 or len(features) != len(batch.event) or not features.shape[1]:
            raise InputError(
                f"the task's `novelty_features` must give [items, width] for {len(batch.event)} "
                f"items, and gave {list(features.shape)}"
            )
        return features.float()

    def on_predict_start(self) -> None:
        self._fit_if_missing()

    def predict_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> BatchPrediction:
        with self.seeded_for(batch_idx):
            return self(batch)

    def on_test_start(self) -> None:
        ours, theirs = self.trained_on, self._data_identity()
        if ours and theirs and ours != theirs and ours["fingerprint"] == theirs["fingerprint"]:
            _log.warning(
                "The model was trained on another split of these files, so it may have trained on "
                "test events. Use EventDataModule(model.config) for its own split."
            )
        self._fit_if_missing()
        self._test_metrics = [
            TestMetrics(
                self.config, self.classes, self.calibration, each_class=self.reports_each_class
            )
            for _ in self.trainer.num_test_batches
        ]

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        with self.seeded_for(batch_idx):
            prediction = replace(self._uncalibrated(batch), samples=None, earlier={})
        # One rank adds them up, in order, so that the number of ranks changes no digit.
        for each in ranks.gather(prediction.cpu()):
            self._test_metrics[dataloader_idx].add(each)

    def on_test_epoch_end(self) -> None:
        for number, each in enumerate(self._test_metrics):
            metrics = ranks.broadcast(each.compute() if ranks.is_global_zero() else None)
            suffix = f"/dataloader_idx_{number}" if len(self._test_metrics) > 1 else ""
            for name, value in logged_values({"members": len(self.networks)} | metrics).items():
                exact = torch.tensor(math.nan if value is None else value, dtype=torch.float64)
                self.log(
                    name + suffix, exact.to(self.device), sync_dist=True, add_dataloader_idx=False
                )
        del self._test_metrics

    def seeded_for(self, batch_idx: int) -> AbstractContextManager[None]:
        """Seed a batch by its place among those of all ranks, so that dropout repeats."""
        rank, world_size = ranks.rank_and_world_size()
        return seeded(derive_seed(self.config.seed, batch_idx * world_size + rank), self.device)

    def _on_device(self, data: Any) -> Any:
        batch = self.as_batch(data)
        # A graph's `to` would move the caller's own batch.
        return None if batch is None else copy(batch).to(self.device)

    @torch.no_grad()
    def _uncalibrated(self, batch: Any) -> BatchPrediction:
        if is_empty(batch):
            return BatchPrediction.empty(self.classes)
        if isinstance(batch, RepeatedBatch):
            return predict_over_draws(self._uncalibrated, batch, self.device)
        if self.strategy.fits_after_training() and not self.fitted:
            raise InputError(
                f"{self.config.method} fits something after training, and this model lacks it, as "
                "does a checkpoint saved during training. Call "
                "`model.fit_after_training(training_loader)`."
            )
        with evaluation_mode(self):
            prediction = self.strategy.predict(batch)
        self.check_prediction(prediction, batch)
        return BatchPrediction.for_batch(prediction, batch, self.classes)

    def _data_identity(self) -> dict[str, str] | None:
        return getattr(self.trainer.datamodule, "identity", None)  # type: ignore[attr-defined]

    def _fit_if_missing(self) -> None:
        """Fit again after a checkpoint from mid-training was loaded, if its data is at hand."""
        is_missing = self.strategy.fits_after_training() and not self.fitted
        if is_missing and self.trained_on and self.trained_on == self._data_identity():
            self.fit_after_training(self.trainer.datamodule.train_dataloader())  # type: ignore[attr-defined]


def is_empty(batch: Any) -> bool:
    """Return whether a batch has no item, or only keeps its rank in step with the others."""
    return batch is None or not len(batch.event) or bool(batch.event[0] < 0)
