"""A user's script that trains on two CPU processes. It prints a line for each model it checks."""

import os
import sys
from itertools import product

import lightning as L
import torch

from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import load_config
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
QUIET |= {"accelerator": "cpu", "enable_model_summary": False, "num_sanity_val_steps": 0}


class Check(L.Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        own = batch["member_0"] if isinstance(batch, dict) else batch
        events = [None, None]
        torch.distributed.all_gather_object(events, set(own.event.tolist()))
        assert events[0] != events[1]
        assert pl_module.member_specs[0].resample or not events[0] & events[1]

    def on_train_end(self, trainer, pl_module):
        weights = pl_module.all_gather(torch.nn.utils.parameters_to_vector(pl_module.parameters()))
        assert torch.equal(*weights)


def check(launch, task, method, *, use_distributed_sampler):
    # With no rounds, the edge layers are idle, which plain DDP does not allow for.
    own = (
        [*os.environ["MPV"].split(), "model.rounds=0"]
        if task == "mpv"
        else os.environ["CNN"].split()
    )
    config = load_config(task, [*own, "ensemble.size=2", "data.test_batch_size=5"])
    model, data = module_class(TASKS[task], STRATEGIES[method])(config), EventDataModule(config)
    trainer = L.Trainer(
        **QUIET,
        devices=2,
        strategy=launch,
        max_steps=2,
        callbacks=[Check()],
        use_distributed_sampler=use_distributed_sampler,
    )
    trainer.fit(model, data)
    if launch == "ddp":
        (shared,) = trainer.test(model, data, verbose=False)
        rows = torch.tensor(sum(len(each.label) for each in trainer.predict(model, data)))
        torch.distributed.all_reduce(rows)
        assert rows == sum(len(batch.label) for batch in data.predict_dataloader())
    if trainer.is_global_zero:
        (alone,) = L.Trainer(**QUIET, devices=1).test(model, data, verbose=False)
        if launch == "ddp":
            torch.testing.assert_close(shared, alone, equal_nan=True)
        else:
            # The weights must have come back from the processes that trained them.
            before = type(model)(model.config).parameters()
            assert not all(map(torch.equal, before, model.parameters()))
            assert alone["test/items"] == data.dataset.scored[data.split.test].sum()
        print("agreed", task, method, flush=True)


if __name__ == "__main__":
    launch = sys.argv[1]
    spawned = [("mpv", "variational"), ("single", "laplace")]
    for number, names in enumerate(product(TASKS, STRATEGIES) if launch == "ddp" else spawned):
        check(launch, *names, use_distributed_sampler=number % 3 == 0)
