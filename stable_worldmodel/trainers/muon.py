"""Muon (Jordan et al., 2024): momentum, with every direction of a weight matrix's step made equally long.

Torch has its own from version 2.9, but that takes no convolutions, and works in bf16 on CPUs that only emulate it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stable_worldmodel.models.running import has_fast_bf16

_MOMENTUM = 0.95
_ROUNDS = 5
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ADAMS_STEP = 0.2  # the root mean square of a usual step of Adam at rate 1, so that both can share one rate


def orthogonalized(matrices: Tensor) -> Tensor:
    """(count, rows, columns) with their singular values brought near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    linear, cubic, quintic = _COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    matrices = matrices.bfloat16() if has_fast_bf16(matrices.device) else matrices
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices.float()


class Muon(Optimizer):
    """Weights of one shape form a group, and are orthogonalized together."""

    def __init__(self, weights: Sequence[nn.Parameter], learning_rate: float, weight_decay: float) -> None:
        shapes = dict.fromkeys(each.shape for each in weights)
        groups = [{"params": [each for each in weights if each.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([torch.zeros_like(each) if each.grad is None else each.grad for each in weights])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            steps = orthogonalized(gradients.lerp_(state["momentum"], _MOMENTUM).flatten(2))
            rate = group["lr"] * _ADAMS_STEP * max(steps.shape[1:]) ** 0.5
            for each, step in zip(weights, steps, strict=True):
                each.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.reshape(each.shape), alpha=rate)
