"""A network that gives a Dirichlet distribution over probabilities (Koh et al., section 2.4).

The concentrations are α = softplus(scale × logits) + 1, their sum is S, and c is the true class.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_uq.prediction import Prediction
from lightning_uq.runtime.settings import at_least, positive
from lightning_uq.strategies.base import Strategy


@dataclass
class EvidentialConfig:
    kl_weight: float = at_least(1.0, 0)
    anneal_fraction: float = at_least(1.0, 0)
    logit_scale: float = positive(10.0)


def kl_from_uniform(alpha: Tensor) -> Tensor:
    """KL(Dirichlet(α) ‖ Dirichlet(1, …, 1)) for each row."""
    strength = alpha.sum(dim=1, keepdim=True)
    terms = (alpha - 1) * (torch.digamma(alpha) - torch.digamma(strength)) - torch.lgamma(alpha)
    return terms.sum(dim=1) + torch.lgamma(strength[:, 0]) - math.lgamma(alpha.shape[1])


def _of_true_class(alpha: Tensor, is_true: Tensor) -> Tensor:
    # Indexing with the mask would wait for the device, in both passes.
    return alpha.where(is_true, 0).sum(dim=1)


class Evidential(Strategy):
    """A risk, plus an annealed penalty on evidence for the wrong classes (Sensoy et al.)."""

    sections: ClassVar = {"evidential": EvidentialConfig}

    @staticmethod
    @abstractmethod
    def risk(alpha: Tensor, is_true: Tensor) -> Tensor:
        """Each item's loss, from its concentrations and its one-hot boolean truth."""

    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        alpha = self.concentrations(logits)
        is_true = nn.functional.one_hot(labels, alpha.shape[1]).bool()
        settings = self.config.evidential
        ramp = progress / settings.anneal_fraction if progress < settings.anneal_fraction else 1
        penalty = kl_from_uniform(alpha.masked_fill(is_true, 1))
        return self.risk(alpha, is_true) + settings.kl_weight * ramp * penalty

    def predict(self, batch: Any) -> Prediction:
        return Prediction.from_dirichlet(self.concentrations(self.logits(self.networks[0], batch)))

    def concentrations(self, logits: Tensor) -> Tensor:
        # Being 99% sure takes an evidence of 400, where softmax needs a logit of 6. The scale
        # could be folded into the last layer, but a short training never grows it that far.
        # The KL term is a difference of large log-gammas, which float32 rounds away.
        return nn.functional.softplus(self.config.evidential.logit_scale * logits.double()) + 1


class EvidentialMLL(Evidential):
    """Marginal likelihood: −ln E[p_c] = ln S − ln α_c."""

    method = "edl_mll"
    title = "EDL-MLL"

    @staticmethod
    def risk(alpha: Tensor, is_true: Tensor) -> Tensor:
        return alpha.sum(dim=1).log() - _of_true_class(alpha, is_true).log()


class EvidentialBR(Evidential):
    """Bayes risk of the log-likelihood: E[−ln p_c] = ψ(S) − ψ(α_c)."""

    method = "edl_br"
    title = "EDL-BR"

    @staticmethod
    def risk(alpha: Tensor, is_true: Tensor) -> Tensor:
        return torch.digamma(alpha.sum(dim=1)) - torch.digamma(_of_true_class(alpha, is_true))


class EvidentialBrier(Evidential):
    """Bayes risk of the Brier score: E‖y − p‖² = Σ (y − p̄)² + p̄ (1 − p̄) / (S + 1)."""

    method = "edl_brier"
    title = "EDL-Brier"

    @staticmethod
    def risk(alpha: Tensor, is_true: Tensor) -> Tensor:
        strength = alpha.sum(dim=1, keepdim=True)
        mean = alpha / strength
        return ((is_true.to(mean) - mean).square() + mean * (1 - mean) / (strength + 1)).sum(dim=1)
