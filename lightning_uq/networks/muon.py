"""Muon for sparse convolution kernels, with AdamW for all other weights.

Muon steps along the orthogonalised momentum. `torch.optim.Muon` takes only 2D parameters,
and works in bfloat16, which most CPUs emulate slowly.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
# As in torch.optim.Muon.
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
# Half of AdamW's usual step, so that one learning rate suits both.
_STEP_RMS = 0.1


def orthogonalised(matrix: Tensor) -> Tensor:
    """Orthogonalise a matrix by Newton-Schulz steps on the small Gram matrix of its columns."""
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram, (a, b, c) = matrix.T @ matrix, _QUINTIC
    identity = product = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product, gram = product @ factor, factor @ gram @ factor
    return matrix @ product


class Muon(torch.optim.AdamW):
    """Muon and AdamW as one optimiser, since Lightning's automatic optimisation takes only one."""

    def __init__(
        self, kernels: Sequence[nn.Parameter], others: Sequence[nn.Parameter], **settings: Any
    ) -> None:
        super().__init__([{"params": others}, {"params": kernels}], **settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[1]
        for kernel in group["params"]:
            if kernel.grad is not None:
                self._update(kernel, kernel.grad, group["lr"], group["weight_decay"])
                # AdamW skips a parameter that has no gradient.
                kernel.grad = None
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, kernel: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[kernel]
        if not state:
            # AdamW expects a count of steps in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
        update = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        direction = orthogonalised(update.flatten(0, 1))
        size = lr * _STEP_RMS * math.sqrt(max(direction.shape))
        kernel.mul_(1 - lr * weight_decay).sub_(direction.view_as(kernel), alpha=size)
