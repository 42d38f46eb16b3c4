"""The `trainer` section of the config: the arguments of Lightning's Trainer."""

import re
from dataclasses import dataclass, field
from typing import Any

from lightning_uq.runtime.settings import (
    at_least,
    between,
    choice,
    optional,
    positive,
    validated_field,
)

ALL_DEVICES = ("auto", "-1")
_MAX_DEVICES = 64

# Why the Trainer's other arguments cannot be set.
NOT_SETTABLE = {
    "limit_test_batches": "A run is tested on its whole test split. Set data.test_fraction",
    "limit_predict_batches": "`predict` writes every event of the files that it is given",
    "overfit_batches": "Set data.max_train_events and data.augment=false",
    "enable_checkpointing": "A run always keeps its best weights. See checkpoint.every_seconds",
    "use_distributed_sampler": "The DataModule's own samplers share the batches among the devices",
    "sync_batchnorm": "The networks' batch norms work on each device's share of a batch",
}


def _batches() -> Any:
    return validated_field(
        None,
        lambda value: value >= 1 if isinstance(value, int) else 0 < value <= 1,
        "a count of batches, or a fraction above 0 and at most 1.0",
    )


def _are_devices(text: str) -> bool:
    if re.fullmatch(r"\[[0-9]{1,3}(,[0-9]{1,3})*\]", text):
        indices = text[1:-1].split(",")
        return len(set(map(int, indices))) == len(indices)
    is_count = re.fullmatch(r"[0-9]{1,3}", text) and 1 <= int(text) <= _MAX_DEVICES
    return bool(is_count) or text in ALL_DEVICES


@dataclass
class TrainerConfig:
    """Arguments of Lightning's Trainer."""

    accelerator: str = choice("auto", "auto", "cpu", "gpu", "cuda")
    devices: str = validated_field(
        "1",
        _are_devices,
        f"a count from 1 to {_MAX_DEVICES}, auto, or a list of different GPUs such as [0,2]",
    )
    num_nodes: int = between(1, 1, 4096)
    strategy: str = choice("auto", "auto", "ddp", "ddp_spawn", "ddp_find_unused_parameters_true")
    precision: str = choice("32-true", "32-true", "32", "bf16-mixed", "16-mixed")
    max_epochs: int = at_least(25, 1)
    max_steps: int = validated_field(
        -1, lambda steps: steps == -1 or steps > 0, "above 0, or -1 for no limit"
    )
    limit_train_batches: int | float | None = _batches()
    accumulate_grad_batches: int = at_least(1, 1)
    gradient_clip_val: float | None = positive(None)
    deterministic: bool = True
    min_epochs: int | None = optional(at_least(None, 1))
    min_steps: int | None = optional(at_least(None, 1))
    max_time: str | None = optional(
        validated_field(
            None,
            lambda text: re.fullmatch(r"[0-9]{1,4}(:[0-9]{1,6}){3}", text) is not None,
            "days, hours, minutes and seconds, such as 00:12:00:00",
        )
    )
    fast_dev_run: bool | int = optional(at_least(False, 0))
    limit_val_batches: int | float | None = optional(_batches())
    val_check_interval: int | float | None = optional(_batches())
    check_val_every_n_epoch: int | None = optional(at_least(None, 1))
    num_sanity_val_steps: int = optional(at_least(0, -1))
    gradient_clip_algorithm: str = optional(choice("norm", "norm", "value"))
    detect_anomaly: bool = optional(field(default=False))
    benchmark: bool = optional(field(default=False))
    # Each item is the JSON of a `class_path` and its `init_args`.
    callbacks: list[str] | None = optional(field(default=None))
    logger: list[str] | None = optional(field(default=None))
    log_every_n_steps: int = optional(at_least(50, 1))
    default_root_dir: str | None = optional(field(default=None))
    profiler: str | None = optional(choice(None, "simple", "advanced"))
    enable_progress_bar: bool = optional(field(default=False))
    enable_model_summary: bool = optional(field(default=False))

    @property
    def validates_each_epoch(self) -> bool:
        """Whether validation runs at the end of every epoch, and at no other time."""
        interval = self.val_check_interval
        at_the_end = interval is None or (isinstance(interval, float) and interval == 1)
        return at_the_end and self.check_val_every_n_epoch in (None, 1)
