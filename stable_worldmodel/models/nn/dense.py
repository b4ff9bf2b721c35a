"""Fully connected networks."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def mlp(*sizes: int, zero_output: bool = False) -> nn.Sequential:
    """Linear layers between the given sizes, each but the last followed by LayerNorm and SiLU."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.SiLU()]
    last = nn.Linear(sizes[-2], sizes[-1])
    if zero_output:
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)


class GatedMLP(nn.Module):
    """Residual blocks with multiplicative gates, which fit rotations and contacts well. Returns float32."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.last = nn.Linear(width, outputs)
        self.gates = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.values = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last.weight.data *= 0.1

    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in (*self.gates, *self.values, *self.mixes)]

    def forward(self, *inputs: Tensor) -> Tensor:
        hidden = self.first(torch.cat(inputs, -1))
        for gate, value, mix in zip(self.gates, self.values, self.mixes, strict=True):
            hidden = hidden + mix(F.silu(gate(hidden)) * value(hidden))
        return self.last(hidden).float()


@torch.no_grad()
def move_towards(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Polyak averaging: move a target network's weights a share `rate` of the way to the online network's."""
    torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), rate)
