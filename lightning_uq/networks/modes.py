"""Switches a network's layers between training and evaluation mode for one block of code."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from torch import nn
from torch.nn.modules.batchnorm import _NormBase


def evaluation_mode(network: nn.Module) -> AbstractContextManager[nn.Module]:
    return _training_where(network, lambda module: False)


def dropout_on(network: nn.Module) -> AbstractContextManager[nn.Module]:
    """Training mode everywhere but in batch norm, which keeps its learned statistics.

    Switching only the dropout layers on would miss dropout that is called as a function.
    """
    return _training_where(network, lambda module: not isinstance(module, _NormBase))


@contextmanager
def _training_where(network: nn.Module, trains: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    modes = {module: module.training for module in network.modules()}
    for module in modes:
        module.training = trains(module)
    try:
        yield network
    finally:
        for module, training in modes.items():
            module.training = training
