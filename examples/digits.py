"""Handwritten digits, the first data set of Dong's talk, as a task of one's own.

    python examples/digits.py fit --config digits method=mc_dropout
    python examples/digits.py duq runs/digits/digits-mc_dropout-seed0-*

`--config weak_digits` is the weakened network of Dong's seminar on dropout (2021), which leaves
most images in doubt.
It uses scikit-learn's 8 × 8 digits, unless `data.path` names a folder of MNIST's four IDX files.
"""

import gzip
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lightning.pytorch.callbacks import EarlyStopping
from scipy import ndimage
from torch import nn

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.tasks import ArrayTask, Items, register_task

ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh}


@dataclass
class CNNConfig:
    filters: int = 8
    kernel: int = 3
    activation: str = "relu"
    dropout: float = 0.2


@register_task
class Digits(ArrayTask):
    task = "digits"
    classes = tuple("0123456789")
    sections: ClassVar = {"model": CNNConfig}
    defaults: ClassVar = {"trainer.max_epochs": 15, "data.min_val_events": 150}
    architectures: ClassVar = {
        "2 × 2 kernels": {"model.kernel": 2},
        "2 filters": {"model.filters": 2},
        "elu": {"model.activation": "elu"},
        "tanh": {"model.activation": "tanh"},
    }
    pattern = "*images*"
    example_name = "scikit-learn's 8 × 8 digits, from the UCI repository"

    @classmethod
    def read(cls, path: Path, config: Any) -> Items:
        labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
        return Items(
            inputs=read_idx(path, axes=3)[:, None] / np.float32(255),
            label=read_idx(labels, axes=1) if labels != path and labels.exists() else None,
            part="test" if path.name.startswith("t10k") else None,
        )

    @classmethod
    def example(cls, config: Any) -> Items:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return Items(digits.images[:, None] / 16, digits.target)

    @classmethod
    def rotate(cls, inputs: np.ndarray, degrees: float) -> np.ndarray:
        return ndimage.rotate(inputs, degrees, (2, 3), reshape=False, order=1, mode="grid-constant")

    def build_network(self) -> nn.Module:
        model = self.config.model
        if model.activation not in ACTIVATIONS:
            raise InputError(f"model.activation must be one of {', '.join(ACTIVATIONS)}")
        layers: list[nn.Module] = []
        for inputs in (1, model.filters):
            convolution = nn.Conv2d(inputs, model.filters, model.kernel)
            layers += [convolution, ACTIVATIONS[model.activation](), nn.Dropout(model.dropout)]
        head = nn.Linear(16 * model.filters, len(self.classes))
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), head)


@dataclass
class WeakCNNConfig(CNNConfig):
    filters: int = 4
    kernel: int = 2
    stop_at_accuracy: float = 0.7


@register_task
class WeakDigits(Digits):
    """A network with 2 × 2 kernels, whose training stops at a validation accuracy of 70%."""

    task = "weak_digits"
    sections: ClassVar = {"model": WeakCNNConfig}
    # An epoch of MNIST would take the network far past its target.
    defaults: ClassVar = Digits.defaults | {"trainer.val_check_interval": 1}
    architectures: ClassVar = {
        "3 × 3 kernels": {"model.kernel": 3},
        "elu": {"model.activation": "elu"},
        "tanh": {"model.activation": "tanh"},
    }

    def configure_callbacks(self) -> list[EarlyStopping]:
        target = self.config.model.stop_at_accuracy
        return [EarlyStopping("val/accuracy", mode="max", patience=100, stopping_threshold=target)]


def read_idx(path: Path, axes: int) -> np.ndarray:
    """Read an IDX file: two zero bytes, 8 for uint8, the number of axes, their sizes, values."""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if content[:4] != bytes([0, 0, 8, axes]):
        raise InputError(f"{path.name} is not an IDX file of {'images' if axes > 1 else 'labels'}")
    shape = np.frombuffer(content, ">u4", axes, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)


if __name__ == "__main__":
    sys.exit(main())
