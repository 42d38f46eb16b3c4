"""A strategy on the plainest possible task, whose batch is the network's input."""

from torch import nn

from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import sections_of
from lightning_uq.tasks.config import module_config


def strategy(method, *networks, **settings):
    instance = STRATEGIES[method]()
    instance.config = module_config({"task": "plain", **settings}, sections_of(type(instance)))
    instance.networks = nn.ModuleList(map(instance.adapt, networks)).eval()
    instance.logits = lambda network, batch: network(batch)
    instance.repeated_logits = lambda network, batch, count: (network(batch) for _ in range(count))
    return instance
