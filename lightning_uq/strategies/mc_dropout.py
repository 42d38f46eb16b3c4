"""The mean of several passes with dropout left on (Koh et al., section 2.3)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lightning_uq.networks.modes import dropout_on
from lightning_uq.prediction import Prediction
from lightning_uq.runtime.settings import between
from lightning_uq.strategies.base import MAX_PASSES, MethodConfig
from lightning_uq.strategies.deterministic import Deterministic


@dataclass
class DropoutConfig:
    passes: int = between(20, 1, MAX_PASSES)


class MCDropout(Deterministic):
    """Reads the deterministic network `mc_dropout.passes` times, with dropout on."""

    method = "mc_dropout"
    title = "MC dropout"
    sections: ClassVar = {"mc_dropout": DropoutConfig}
    testing_settings = ("aggregate", "mc_dropout")
    reuses = Deterministic
    needs_dropout = True

    @classmethod
    def sample_count(cls, config: MethodConfig) -> int:
        return config.mc_dropout.passes

    def predict(self, batch: Any) -> Prediction:
        with dropout_on(self.networks[0]) as network:
            passes = self.repeated_logits(network, batch, self.config.mc_dropout.passes)
            return self.pooled(logits.double().softmax(dim=1) for logits in passes)
