"""The features of each layer, for a class that was left out and for rescaled particles."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from lightning_uq.data import Event
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import Run, load_run
from lightning_uq.experiment.evaluation.finished_run import caching, own_data
from lightning_uq.strategies import Deterministic
from lightning_uq.tasks import TASKS

# The label of a rescaled particle, and what its deposits are multiplied by.
RESCALED, _FACTORS = 99, (1 / 1.5, 1.5)
_EVENTS = 300


def left_out_features(config: Any, label: int, folder: Path) -> dict[str, np.ndarray]:
    """Return `train/NAME` and `val/NAME` for each layer, with the `label`, `event` and `logits`."""
    path = folder / f"{config.task}-without-{label}.npz"
    if not path.exists():
        data = EventDataModule(config)
        model = _trained(config, data, label).eval()
        found = {}
        for part in ("train", "val"):
            with torch.no_grad():
                rows = [_layers(model, each) for each in data.in_order(getattr(data.split, part))]
            found |= {f"{part}/{n}": torch.cat([each[n] for each in rows]).numpy() for n in rows[0]}
        np.savez(path, **found)
    return dict(np.load(path))


def rescaled_features(run: Run) -> dict[str, np.ndarray]:
    """As `left_out_features`. Held-out events come twice, once with a random particle rescaled."""
    model, rng = load_run(run), np.random.default_rng(0)
    with caching(model.config, run), torch.no_grad():
        data = own_data(model.config, run)
        parts = {"train": [_layers(model, each) for each in data.in_order(data.split.train)]}
        parts["val"] = []
        held_out = np.r_[data.split.val, data.split.calibration][:_EVENTS]
        for event in held_out[data.dataset.scored[held_out] > 0].tolist():
            batch = data.dataset.batch([event])
            item = rng.choice(batch.item[batch.label >= 0].numpy())
            other = model.collate([_rescaled(data.dataset.read(event), item, rng.choice(_FACTORS))])
            parts["val"].append(_layers(model, batch))
            if other is not None:
                other.label = torch.where(other.item == item, RESCALED, -1)
                parts["val"].append(_layers(model, other))
    return {
        f"{part}/{name}": torch.cat([each[name] for each in rows]).numpy()
        for part, rows in parts.items()
        for name in rows[0]
    }


def _rescaled(event: Event, item: int, factor: float) -> Event:
    is_own = True if event.particle is None else event.particle == item
    return replace(event, energy=np.where(is_own, factor, 1) * event.energy)


def _trained(config: Any, data: EventDataModule, label: int) -> Any:
    # As `data.leave_out`, but all the networks share one cache of inputs.
    class Model(Deterministic, TASKS[config.task]):
        def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
            batch.label[batch.label == label] = -1
            return batch

    if config.task == "single":
        # An image of that class would still reach the batch norms.
        train = data.split.train
        labels = torch.cat([batch.label for batch in data.in_order(train)]).numpy()
        data = EventDataModule(config)
        data.dataset.scored[train[data.dataset.scored[train] > 0][labels == label]] = 0
    model = Model(config)
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = Trainer(
        max_epochs=config.trainer.max_epochs,
        limit_val_batches=0,
        enable_model_summary=False,
        accelerator="cpu",
        **off,
    )
    trainer.fit(model, data)
    return model


def _layers(model: Any, batch: Any) -> dict[str, Tensor]:
    network, found = model.networks[0], {}
    if model.task == "mpv":
        inputs = model._inputs(network, batch)
        found["inputs"] = network.embed_nodes[0](inputs[0])
        found["calorimetry"] = model._calorimetry(inputs[0])
        found |= {f"round {n}": network.encode(*inputs, n) for n in range(len(network.rounds) + 1)}
    last = network.head[-1].register_forward_hook(lambda _, x, out: found.update(last=x[0]))
    first = network.head[0].register_forward_hook(lambda _, x, out: found.update(pooled=out))
    with last, first:
        found["logits"] = model.logits(network, batch)
    pooled = found.pop("pooled")
    if model.task == "single":
        levels = pooled[:, 2:].split([pool.width for pool in network.pools], dim=1)
        found |= {"pooled": pooled} | {f"level {n}": each for n, each in enumerate(levels)}
    found |= {"label": batch.label, "event": batch.event}
    return {name: each[batch.label >= 0] for name, each in found.items()}
