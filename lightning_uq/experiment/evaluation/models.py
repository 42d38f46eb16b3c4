"""Trained weights as one module that predicts: a method's networks, or a mixture of runs'."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import module_class
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.runs import Mixture, Model
from lightning_uq.prediction import MOST_KEPT_VALUES, Prediction
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS

MIXED = "mixed_ensemble"
DISAGREEMENTS = ("architecture_entropy", "seed_entropy", "architecture_variance", "seed_variance")


def build_module(config: Config, model: Model) -> Any:
    """It has `predict_step`."""
    if isinstance(model, Mixture):
        return _Mixed(config, model)
    module = module_class(TASKS[config.task], STRATEGIES[config.method])(config, len(model))
    for network, state in zip(module.networks, model, strict=True):
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise InputError("the saved weights do not fit the network of config.yaml") from error
    return module


class _Mixed(nn.Module):
    most_kept_values = MOST_KEPT_VALUES

    def __init__(self, config: Config, mixture: Mixture) -> None:
        super().__init__()
        configs = deepcopy(mixture.configs)
        if engine := getattr(vars(config).get("model"), "engine", None):
            for each in configs:
                vars(each)["model"].engine = engine
        self.members: Any = nn.ModuleList(
            build_module(each, [state])
            for each, state in zip(configs, mixture.weights, strict=True)
        )
        self._kinds = torch.tensor([mixture.architectures, [each.seed for each in configs]])

    def predict_step(self, batch: Any) -> Prediction:
        parts = [member.predict_step(batch) for member in self.members]
        samples = torch.stack([part.probs for part in parts])
        whole = Prediction.from_samples(samples, most_kept=self.most_kept_values)
        # A member that samples, or has a Dirichlet, brings an epistemic part of its own.
        aleatoric = torch.stack([part.aleatoric for part in parts]).mean(dim=0)
        return replace(
            whole,
            aleatoric=aleatoric,
            epistemic=(whole.entropy - aleatoric).clamp(min=0),
            extras=disagreement(samples, *self._kinds.to(samples.device)),
        )


def disagreement(samples: Tensor, architectures: Tensor, seeds: Tensor) -> dict[str, Tensor]:
    """For each item, what of the members' disagreement lies between architectures, and within.

    The two entropies add up to the members' mutual information. But with few seeds, part of their
    scatter shows between architectures. The variances are free of that: they come from the
    distances within pairs of members, and are NaN where there is no such pair. Pairs that share a
    seed are left out, since they also share their batches and perhaps their first weights.
    """
    alike = (architectures[:, None] == architectures).to(samples)
    apart = (seeds[:, None] != seeds).to(samples)
    own = torch.tensordot(alike / alike.sum(dim=1, keepdim=True), samples, 1)
    mean = samples.mean(dim=0)
    each, of_own, whole = (torch.special.entr(p).sum(dim=-1) for p in (samples, own, mean))
    centred = samples - mean

    def half_squared_distance(pairs: Tensor) -> Tensor:
        laplacian = (pairs.sum(dim=1).diag() - pairs) / pairs.sum()
        return (centred * torch.tensordot(laplacian, centred, 1)).sum(dim=(0, 2))

    within, across = (
        half_squared_distance(apart * alike),
        half_squared_distance(apart * (1 - alike)),
    )
    parts = whole - of_own.mean(dim=0), (of_own - each).mean(dim=0), across - within, within
    return dict(zip(DISAGREEMENTS, parts, strict=True))
