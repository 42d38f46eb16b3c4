"""Builds a module's networks, and saves what a checkpoint needs besides their weights."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, cast

from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.calibration.novelty import Novelty
from lightning_uq.errors import InputError
from lightning_uq.networks import fine_tuning
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files.tensors import load_tensors
from lightning_uq.runtime.seeding import seeded
from lightning_uq.strategies.base import Member, Strategy, sections_of
from lightning_uq.strategies.ensembles import member_seeds
from lightning_uq.strategies.fitted import FittedTensors
from lightning_uq.tasks.config import (
    TaskConfig,
    dropout_rate,
    hyperparameters,
    input_settings,
    module_config,
)

_CHECKPOINT_KEY = "lightning_uq"
_STRATEGY_HOOKS = {"item_losses", "adapt", "penalty", "after_training"}
# Far apart, so that the ensembles of different global seeds share no member.
_GLOBAL_SEED_STRIDE = 1_000_003

_log = logging.getLogger(__name__)


class MemberSpec(NamedTuple):
    """The seed of one network, and whether it trains on a resample."""

    seed: int
    resample: bool


class NetworksModule(LightningModule, ABC):
    """A LightningModule with one network for each member of its strategy.

    Args:
        config: What `load_config` returns. The class decides the method, not `config.method`.
        members: How many networks to build, or which. By default, those that the strategy needs.

    Attributes:
        networks: The networks. All but ensembles have one.
        member_specs: The seed of each network, and whether it trains on a resample.
        calibration: The scalings and prediction sets of a finished run, or None.
        novelty: What gives a finished run's `novelty_p`, or None.
        trained_on: The fingerprint and split of the `EventDataModule` that trained it, or None.
        resumed_epoch: The epoch at which the current `Trainer.fit` began.
        resumed_batches: How many batches of that epoch were done already.
    """

    task: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]
    logits: Callable[[nn.Module, Any], Tensor]

    def __init__(
        self,
        config: TaskConfig | Mapping[str, Any],
        members: int | Sequence[Member] | None = None,
    ) -> None:
        super().__init__()
        self.config = module_config(config, sections_of(type(self)))
        self._check_class()
        self.config.method = self.strategy.method
        self.member_specs = self._member_specs(members)
        count = None if members is None else len(self.member_specs)
        self.save_hyperparameters({"config": hyperparameters(self.config), "members": count})
        self.networks = self._build_networks(self.config.init_from)
        self.calibration: Calibration | None = None
        self.novelty: Novelty | None = None
        self.trained_on: dict[str, str] | None = None
        self.resumed_epoch = self.resumed_batches = 0
        self._fitted = FittedTensors()

    @property
    def strategy(self) -> Strategy:
        """This same module, as the strategy that is mixed into it."""
        return cast(Strategy, self)

    @property
    def fitted(self) -> dict[str, Tensor]:
        """What the strategy's `after_training` returned."""
        return self._fitted.as_dict()

    def set_fitted(self, tensors: Mapping[str, Tensor]) -> None:
        self._fitted.set({name: value.to(self.device) for name, value in tensors.items()})

    @abstractmethod
    def build_network(self) -> nn.Module:
        """Return a new, untrained network."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in fine_tuning.frozen_norms(self):
            norm.eval()
        return self

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type == "mps":
            raise InputError("Apple's GPUs lack float64. Use Trainer(accelerator='cpu').")
        ranks.follow(self.trainer)
        self._check_inputs(getattr(self.trainer.datamodule, "input_settings", {}))  # type: ignore[attr-defined]

    def teardown(self, stage: str) -> None:
        ranks.follow(None)
        self.resumed_epoch = self.resumed_batches = 0

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A subclass's `save_hyperparameters()` stores the config object, which is no plain data.
        checkpoint.get("hyper_parameters", {})["config"] = hyperparameters(self.config)
        checkpoint[_CHECKPOINT_KEY] = {
            "loss": self._loss_name(),
            "seeds": [each.seed for each in self.member_specs],
            "trained_on": self.trained_on,
            "calibration": self.calibration.record() if self.calibration else None,
            "novelty": self.novelty.state() if self.novelty else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer and self.trainer.state.fn == "fit" and "loops" in checkpoint:
            loop = checkpoint["loops"]["fit_loop"]
            epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
            self.resumed_epoch = epochs["processed"]
            is_inside = epochs["ready"] > epochs["processed"] and not batches["is_last_batch"]
            self.resumed_batches = batches["current"]["processed"] if is_inside else 0
        if not (saved := checkpoint.get(_CHECKPOINT_KEY)):
            return
        if saved["loss"] != self._loss_name():
            _log.warning(
                f"This checkpoint was trained as {saved['loss']}, and is now read as "
                f"{self.config.method}. Train it again before you trust its probabilities."
            )
        if len(saved["seeds"]) == len(self.member_specs):
            # So that a resumed member keeps its resample, whatever the global seed is now.
            pairs = zip(self.member_specs, saved["seeds"], strict=True)
            self.member_specs = [each._replace(seed=seed) for each, seed in pairs]
        self.trained_on, self.calibration = saved["trained_on"], None
        self.novelty = Novelty.from_state(saved["novelty"]) if saved.get("novelty") else None
        # A calibration is only right for the method whose probabilities it was fitted on.
        method = checkpoint.get("hyper_parameters", {}).get("config", {}).get("method")
        if saved["calibration"] and method == self.config.method:
            self.calibration = Calibration.from_record(saved["calibration"])

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if any(map(is_parametrized, self.networks.modules())):
            # torch refuses to pickle parametrized modules, such as a variational network's.
            trainable = [each.requires_grad for each in self.networks.parameters()]
            state["_modules"] = state["_modules"] | {"networks": None}
            state["_unbuilt"] = self.networks.state_dict(), trainable
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        unbuilt = state.pop("_unbuilt", None)
        super().__setstate__(state)
        if unbuilt:
            self.networks = self._build_networks(None)
            self.networks.load_state_dict(unbuilt[0], assign=True)
            for parameter, trainable in zip(self.networks.parameters(), unbuilt[1], strict=True):
                parameter.requires_grad_(trainable)
            self.train(self.training)

    def _check_inputs(self, theirs: Mapping[str, Any]) -> None:
        """Compare the settings that made a DataModule's inputs with the model's own."""
        ours = input_settings(self.config, sections_of(type(self)))
        if differ := [key for key in theirs if ours.get(key) != theirs[key]]:
            found = ", ".join(f"{key}={theirs[key]} for {ours.get(key)}" for key in differ)
            _log.warning(
                f"The DataModule's inputs are not those of the model's config: it has {found}. "
                "EventDataModule(model.config) gives the model's own."
            )

    def _loss_name(self) -> str:
        return (self.strategy.reuses or self.strategy).method

    def _check_class(self) -> None:
        bases, name = type(self).__mro__, type(self).__name__
        if Strategy not in bases or bases.index(Strategy) > bases.index(NetworksModule):
            raise InputError(
                f"{name} needs a strategy before the task among its bases, as in "
                "`class Model(MCDropout, MultiParticle): ...`"
            )
        task_bases = [base for base in bases if issubclass(base, NetworksModule)]
        for base in (base for base in task_bases if not issubclass(base, Strategy)):
            if hidden := sorted(vars(base).keys() & _STRATEGY_HOOKS):
                raise InputError(
                    f"{base.__name__}.{hidden[0]} would never be called, since the strategy's "
                    "comes first. Define it in a strategy."
                )
        if self.config.task not in [vars(base).get("task") for base in bases]:
            raise InputError(
                f"{name} is for the task {self.task}, and the config is for {self.config.task}"
            )
        if self.strategy.needs_dropout and dropout_rate(self.config) == 0:
            raise InputError(f"{self.strategy.method} needs model.dropout above 0")

    def _member_specs(self, members: int | Sequence[Member] | None) -> list[MemberSpec]:
        if isinstance(members, Sequence):
            return [MemberSpec(each.seed, each.resample) for each in members]
        specs = self.strategy.members(self.config)
        if members is not None and members != len(specs):
            specs = [replace(specs[0], seed=specs[0].seed + n) for n in range(members)]
        # `seed_everything` sets this, and a Lightning user expects it to change the networks.
        offset = _GLOBAL_SEED_STRIDE * int(os.environ.get("PL_GLOBAL_SEED", 0))
        return [MemberSpec((each.seed + offset) % 2**32, each.resample) for each in specs]

    def _build_networks(self, init_from: str | None) -> nn.ModuleList:
        def adapt(network: nn.Module) -> nn.Module:
            fine_tuning.freeze(network, self.config.freeze or ())
            return self.strategy.adapt(network)

        seeds, networks = [each.seed for each in self.member_specs], nn.ModuleList()
        # The runner builds an ensemble's members one at a time.
        seeds = seeds if len(seeds) > 1 else member_seeds(self.config)
        for member in self.member_specs:
            with seeded(member.seed):
                if init_from:
                    start = fine_tuning.starting_member(init_from, member.seed, seeds)
                    state = load_tensors(fine_tuning.weight_files(init_from)[start])
                    networks.append(fine_tuning.initialise(self.build_network(), state, adapt))
                else:
                    networks.append(adapt(self.build_network()))
        for norm in fine_tuning.frozen_norms(networks):
            norm.eval()
        return networks
