"""The batches of robust training, in which each event has a detector of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.data.inputs.converter import Arrays
from lightning_uq.data.loading.event_dataset import EventDataset
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.detector.transforms import DetectorTransform, DrawnDetector


class VariedEvents:
    """Some events of a dataset, under the mixture of detectors that `detector.vary` sets.

    With `detector.copies`, each event's inputs are cached under that many draws. It takes them and
    its nominal inputs in turn, one an epoch. Without, each epoch draws and converts it anew.

    Args:
        dataset: The events under the nominal detector.
        events: The sorted indices of those to vary.
        config: The detector.
        is_held_out: Whether each event keeps one draw from the mixture, as validation needs.
    """

    def __init__(
        self,
        dataset: EventDataset,
        events: np.ndarray,
        config: DetectorConfig,
        *,
        is_held_out: bool = False,
    ) -> None:
        centre = DetectorTransform.of(config)
        assert centre
        self._nominal, self._centre, self._vary = dataset, centre.for_labelled(), config.vary
        self._versions: list[EventDataset] = []
        if is_held_out:
            unmoved = 1 / (config.copies + 1) if config.copies else 0
            held_out = DrawnDetector(self._centre, config.vary, (), unmoved)
            self._versions = [dataset.transformed(held_out, events)]
        elif config.copies:
            draws = (DrawnDetector(self._centre, config.vary, (n,)) for n in range(config.copies))
            self._versions = [dataset, *(dataset.transformed(each, events) for each in draws)]

    def batch(
        self, events: Sequence[int], augment_seeds: Sequence[int] | None, seed: int, epoch: int
    ) -> Any:
        """Return a batch whose events depend only on the network's seed and the epoch."""
        read = [self._arrays(event, seed, epoch) for event in events]
        return self._nominal.collate(read, events, augment_seeds)

    def _arrays(self, event: int, seed: int, epoch: int) -> Arrays:
        if self._versions:
            first = int(np.random.SeedSequence([seed, event]).generate_state(1)[0])
            arrays = self._versions[(first + epoch) % len(self._versions)].arrays(event)
        else:
            detector = DrawnDetector(self._centre, self._vary, (seed, epoch))
            arrays = self._nominal.convert(self._nominal.read(event), detector)
        # A batch needs a label, and a draw can erase a faint event.
        return arrays if (arrays["label"] >= 0).any() else self._nominal.arrays(event)
