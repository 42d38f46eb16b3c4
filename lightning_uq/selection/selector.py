"""`Selector`: a selection with all that was fitted for it, which turns samples into counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from lightning_uq.calibration.scaling import Scaling
from lightning_uq.selection.calibration import Recalibration, class_share_weights, fit_scorer
from lightning_uq.selection.definition import SelectConfig, Selection
from lightning_uq.selection.fitting.budget import Tally, Variation, count_by_event
from lightning_uq.selection.interactions import EventBlock
from lightning_uq.selection.sample import ScoredSample, Scorer


@dataclass(frozen=True, eq=False)
class Selector:
    """Selects the interactions whose probability of being signal is `cut` or more."""

    scorer: Scorer
    recalibration: Recalibration
    cut: float

    @classmethod
    def fit(
        cls,
        selection: Selection,
        config: SelectConfig,
        held_out: Sequence[EventBlock],
        *,
        level: float,
        scaling: Scaling | None = None,
        class_ratios: np.ndarray | None = None,
    ) -> Self:
        """Fit on labelled events that did not train the model. With none, nothing is fitted.

        Args:
            selection: What to select.
            config: The cut, and whether to recalibrate.
            held_out: Those events.
            level: The coverage of the energy intervals.
            scaling: Applied to each particle's probabilities first.
            class_ratios: How much more common each class is in the sample than in `held_out`.
        """
        if not held_out:
            return cls(Scorer(selection, scaling), Recalibration(), config.cut)
        scorer = fit_scorer(selection, held_out, scaling, level, turn_on=config.recalibrate)
        if not config.recalibrate:
            return cls(scorer, Recalibration(), config.cut)
        ratios = np.ones(len(held_out[0].classes)) if class_ratios is None else class_ratios
        factors = np.concatenate([class_share_weights(block, ratios) for block in held_out])
        scored = scorer.score_all(held_out, members=False)
        return cls(scorer, Recalibration.fit(scored, factors), config.cut)

    @property
    def selection(self) -> Selection:
        return self.scorer.selection

    def for_sample(self, scored: ScoredSample, signal_share: str) -> Self:
        return replace(self, recalibration=self.recalibration.for_sample(scored, signal_share))

    def probability(self, scored: ScoredSample, member: int | None = None) -> np.ndarray:
        score = scored.score if member is None else scored.member_scores[:, member]
        return self.recalibration(score)

    def selected(self, scored: ScoredSample, probability: np.ndarray) -> np.ndarray:
        return (probability >= self.cut) & ~scored.vetoed

    def counts(self, scored: ScoredSample, member: int | None = None) -> csr_array:
        """Return each event's selected interactions by bin, for the mean or for one member."""
        value = probability = self.probability(scored, member)
        if self.selection.variable != "probability":
            value = scored.value if member is None else scored.member_values[:, member]
        selected = self.selected(scored, probability)
        return count_by_event(scored, selected, value, self.selection.bins)

    def tally(self, scored: ScoredSample, variations: Mapping[str, Sequence[Variation]]) -> Tally:
        members = [self.counts(scored, n) for n in range(scored.member_scores.shape[1])]
        return Tally(scored.weight, scored.true_signal, self.counts(scored), members, variations)
