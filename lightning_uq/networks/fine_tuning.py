"""Starts a network from a run's weights, and freezes parts of it."""

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from lightning_uq.errors import InputError
from lightning_uq.runtime.files import read_json


def weight_files(run: str) -> list[Path]:
    """Return the weights file of each of a run's networks."""
    folder = Path(run).expanduser()
    count = len(list(folder.glob("members/*/weights.pt")))
    if not count:
        inside = sorted(folder.glob("*/run.json"))
        hint = f", such as {inside[0].parent}" if inside else ""
        raise InputError(f"init_from must name a run's folder{hint}, and {run} is none")
    return [folder / "members" / str(member) / "weights.pt" for member in range(count)]


def starting_member(run: str, seed: int, seeds: Sequence[int]) -> int:
    """Return which of a run's networks the one with `seed` starts from, among those with `seeds`.

    They go by their seed if the run has all these seeds, and else by their position.
    """
    records = (read_json(file.with_name("network.json")) for file in weight_files(run))
    theirs = [record["recipe"]["seed"] for record in records]
    if seed in theirs and (seed not in seeds or set(seeds) <= set(theirs)):
        return theirs.index(seed)
    return (seeds.index(seed) if seed in seeds else seed) % len(theirs)


def initialise(
    network: nn.Module, state: Mapping[str, Tensor], adapt: Callable[[nn.Module], nn.Module]
) -> nn.Module:
    """Load `state` and apply a strategy's `adapt`. A variational network gives its means."""
    plain = {
        re.sub(r"parametrizations\.(\w+)\.original$", r"\1", name): value
        for name, value in state.items()
        if "parametrizations." not in name or name.endswith(".original")
    }
    if not (difference := _first_difference(network, plain)):
        network.load_state_dict(plain)
    network = adapt(network)
    if not _first_difference(network, state):
        network.load_state_dict(state)
    elif difference:
        raise InputError(
            f"the weights of init_from do not fit this network: {difference}. Use the run's task "
            "and model settings."
        )
    return network


def _first_difference(network: nn.Module, state: Mapping[str, Tensor]) -> str | None:
    ours, theirs = ({k: list(v.shape) for k, v in s.items()} for s in (network.state_dict(), state))
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            there, here = (shapes.get(name, "missing") for shapes in (theirs, ours))
            return f"{name} is {there} in the run, and {here} here"
    return None


def freeze(network: nn.Module, patterns: Sequence[str]) -> None:
    """Stop training the submodules or parameters whose names match the glob patterns."""
    parameters = dict(network.named_parameters())
    for pattern in patterns:
        matches = [name for name in parameters if fnmatchcase(f"{name}.", f"{pattern}.*")]
        if not matches:
            parts = dict.fromkeys(name.partition(".")[0] for name in parameters)
            raise InputError(
                f"freeze has '{pattern}', which names no part of the network. Its parts are: "
                f"{', '.join(parts)}."
            )
        for name in matches:
            parameters[name].requires_grad_(False)
    if patterns and not any(each.requires_grad for each in parameters.values()):
        raise InputError("freeze leaves nothing to train. Leave out a part, such as the head.")


def frozen_norms(network: nn.Module) -> list[nn.Module]:
    """Return the batch norms whose parameters are frozen, and whose statistics should be too."""
    norms = (each for each in network.modules() if isinstance(each, _NormBase) and each.affine)
    return [norm for norm in norms if not any(p.requires_grad for p in norm.parameters())]
