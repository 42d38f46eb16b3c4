"""Applies a block's layers together, with fewer passes over the features, where the engine can."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook

from lightning_uq.sparse.layers import (
    Convolution,
    DownConvolution,
    Dropout,
    NormActivation,
    UpConvolution,
    is_learning,
)
from lightning_uq.sparse.sites import FusingSites, KernelStep, NormStep, Sites, Step

# A layer is known by its `forward`, which a variational layer keeps and a user's subclass may not.
_KINDS = {
    Convolution.forward: "convolve",
    DownConvolution.forward: "down",
    UpConvolution.forward: "up",
}
_SLOPES = {nn.Identity.forward: 1.0, nn.ReLU.forward: 0.0}


def in_turn(
    features: Tensor,
    sites: Sites,
    layers: Sequence[nn.Module],
    *,
    convolutions: Collection[nn.Module] = (),
    shortcut: nn.Module | None = None,
) -> Tensor:
    """Apply the layers one after another, and add `shortcut(features)`.

    They are simply called if the engine does not fuse layers, or if one of them has hooks, a
    `forward` of its own, or a width or an activation that the engine cannot fuse.

    Args:
        features: The first layer's input.
        sites: The sites of `features`, or the finer ones for an up convolution.
        layers: Norms, dropouts and convolutions. No norm follows a change of resolution.
        convolutions: Those of the layers that take the sites too.
        shortcut: With it, the layers must end with a 3³ convolution.
    """
    if isinstance(sites, FusingSites) and (steps := _steps(layers, features.shape[0], sites)):
        return sites.run(steps, features, None if shortcut is None else shortcut(features))
    hidden = features
    for layer in layers:
        hidden = layer(hidden, sites) if layer in convolutions else layer(hidden)
    return hidden if shortcut is None else hidden.add_(shortcut(features))


def _steps(layers: Sequence[Any], rows: int, sites: FusingSites) -> list[Step]:
    """Return the layers as the engine's steps, or none if any cannot be fused."""
    if _has_any_global_hook():
        return []
    forwards = [_plain_forward(layer) for layer in layers]
    norms = {}
    for layer, forward in zip(layers, forwards, strict=True):
        if forward in _KINDS:
            fuses = not any(width % sites.width_step for width in layer.widths)
        elif forward is NormActivation.forward:
            norms[layer] = _norm_step(layer, rows, sites)
            fuses = norms[layer] is not None
        else:
            fuses = forward is Dropout.forward
        if not fuses:
            return []
    # Only now are masks and variational weights drawn, in the order of the layers.
    steps: list[Any] = []
    for layer, forward in zip(layers, forwards, strict=True):
        last = steps[-1] if steps and isinstance(steps[-1], NormStep) else None
        if forward in _KINDS:
            steps.append(KernelStep(_KINDS[forward], layer.kernel))
        elif norm := norms.get(layer):
            if last and not last.state:
                norm = norm._replace(mask=steps.pop().mask, drops_first=True)
            steps.append(norm)
        elif mask := layer.draw():
            joins = last and not last.mask
            steps.append(steps.pop()._replace(mask=mask) if joins else NormStep(mask=mask))
    return steps


def _norm_step(norm: NormActivation, rows: int, sites: FusingSites) -> NormStep | None:
    bn: Any = norm.bn
    activation: Any = norm.activation
    forward = _plain_forward(activation)
    slope = activation.negative_slope if forward is nn.LeakyReLU.forward else _SLOPES.get(forward)
    if slope is None or type(bn) is not nn.BatchNorm1d or bn.num_features % sites.width_step:
        return None
    state: Any = bn.running_mean, bn.running_var, bn.weight, bn.bias
    for each in state:
        if each is None or each.dtype is not torch.float32:
            return None
    return NormStep(
        state, is_learning(bn, rows), float(bn.momentum or 0), float(bn.eps), float(slope)
    )


def _plain_forward(layer: nn.Module) -> Any:
    """Return the function that calling a layer runs, or None if it would run hooks too."""
    forward_hooks = layer._forward_hooks or layer._forward_pre_hooks
    if forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return None
    return getattr(layer.forward, "__func__", None)
