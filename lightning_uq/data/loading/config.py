"""The `data` section of the config."""

from dataclasses import dataclass, field

from lightning_uq.data.readers.products import Products
from lightning_uq.runtime.settings import MAX_SEED, at_least, between, fraction, optional, share


@dataclass
class DataConfig:
    path: list[str] | None = None
    val_fraction: float = share(0.02)
    test_fraction: float = share(0.18)
    calibration_fraction: float | None = fraction(None)
    min_val_events: int = at_least(60, 0)
    max_train_events: int | None = optional(at_least(None, 1))
    split_seed: int = between(0, 0, MAX_SEED)
    leave_out: list[str] | None = optional(field(default=None))
    batch_size: int = at_least(32, 1)
    test_batch_size: int | None = at_least(None, 1)
    augment: bool = True
    num_workers: int = between(0, 0, 256)
    cache: str | None = None
    cache_workers: int | None = between(None, 1, 1024)
    products: Products = field(default_factory=Products)
