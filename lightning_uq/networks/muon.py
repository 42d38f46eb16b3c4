"""Muon for sparse convolution kernels, with AdamW for all other weights.

Muon steps along the orthogonalised momentum. `torch.optim.Muon` takes only 2D parameters,
and works in bfloat16, which most CPUs emulate slowly.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
# As in torch.optim.Muon.
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
# Half of AdamW's usual step, so that one learning rate suits both.
_STEP_RMS = 0.1


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Orthogonalise matrices by Newton-Schulz steps on the small Gram matrices of their columns.

    They must have equally many columns. Their steps are made together, as each is tiny.
    """
    matrices = [matrix / matrix.norm().clamp(min=1e-12) for matrix in matrices]
    gram, (a, b, c) = torch.stack([matrix.T @ matrix for matrix in matrices]), _QUINTIC
    identity = product = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    for _ in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product, gram = product @ factor, factor @ gram @ factor
    return [matrix @ each for matrix, each in zip(matrices, product, strict=True)]


class Muon(torch.optim.AdamW):
    """Muon and AdamW as one optimiser, since Lightning's automatic optimisation takes only one."""

    def __init__(
        self, kernels: Sequence[nn.Parameter], others: Sequence[nn.Parameter], **settings: Any
    ) -> None:
        super().__init__([{"params": others}, {"params": kernels}], **settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group, alike = self.param_groups[1], defaultdict(list)
        for kernel in group["params"]:
            if kernel.grad is not None:
                alike[kernel.shape[-1], kernel.dtype, kernel.device].append(kernel)
        for kernels in alike.values():
            self._update(kernels, group["lr"], group["weight_decay"])
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, kernels: Sequence[Any], lr: float, weight_decay: float) -> None:
        updates = []
        for kernel in kernels:
            state = self.state[kernel]
            if not state:
                # AdamW expects a count of steps in every state that it loads.
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
            momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
            updates.append(kernel.grad.lerp(momentum, _MOMENTUM).flatten(0, 1))
            # AdamW skips a parameter that has no gradient.
            kernel.grad = None
        for kernel, direction in zip(kernels, orthogonalised(updates), strict=True):
            size = lr * _STEP_RMS * math.sqrt(max(direction.shape))
            kernel.mul_(1 - lr * weight_decay).sub_(direction.view_as(kernel), alpha=size)
