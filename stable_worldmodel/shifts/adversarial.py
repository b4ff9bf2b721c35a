"""The observation, within a ball around the true one, that changes a policy's action most."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, bounds_of, within


@dataclass(frozen=True)
class Adversarial(Shift):
    """Projected sign-gradient ascent from a random point; each episode keeps its best iterate.

    `actor` maps a float32 tensor of flattened observations in raw units, (batch, size), to actions.
    `eps` is the ball's radius in the maximum norm.
    """

    mode, remembers = "adversarial", False
    eps: float = within(0.05, 0, neutral=0.0)
    steps: int = within(10, 1, 10_000)
    actor: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.actor is not None and not callable(self.actor):
            raise ValueError(f"The adversarial shift's actor must be callable, not {self.actor!r}.")

    def check(self, space: Any) -> None:
        if space.dtype.kind != "f" and 0 < self.eps < 1:
            raise ValueError(f"eps is in raw units, and {self.eps:g} cannot change a {space.dtype} observation.")

    def start(self, space: Any, rng: Streams) -> Perturbation:
        if self.actor is None:
            raise ValueError("The adversarial shift needs an actor: pass params['actor'] or call bind_actor.")
        return partial(self._search, self.actor, space, rng)

    def _search(self, actor: Any, space: Any, rng: Streams, value: np.ndarray, strength: float) -> np.ndarray:
        import torch

        whole = space.dtype.kind != "f"
        radius = math.floor(strength * self.eps) if whole else strength * self.eps
        noise = rng.uniform(-1.0, 1.0, space.shape) * radius
        if radius <= 0:
            return value
        low, high = (np.broadcast_to(end, value.shape) for end in bounds_of(space))
        low, high = np.maximum(low - value, -radius), np.minimum(high - value, radius)

        with torch.inference_mode(False), torch.enable_grad():
            clean, delta, lowest, highest = (
                torch.tensor(array.reshape(len(value), -1), dtype=torch.float32, device=_device(actor))
                for array in (value, noise.clip(low, high), low, high)
            )
            reference = actor(clean).detach()
            best, best_gap = delta, torch.full_like(delta[:, :1], -1)
            for step in range(self.steps + 1):
                tried = (delta.round() if whole else delta.clone()).requires_grad_()
                gap = (actor(clean + tried) - reference).reshape(len(value), -1).square().sum(1, keepdim=True)
                if not gap.requires_grad:
                    raise ValueError("The adversarial shift's actor must be differentiable in its input.")
                best = torch.where(gap > best_gap, tried.detach(), best)
                best_gap = torch.fmax(gap.detach(), best_gap)
                if step < self.steps:
                    (slope,) = torch.autograd.grad(gap.sum(), tried)
                    delta = (delta + 2.5 * radius / self.steps * slope.nan_to_num().sign()).clamp(lowest, highest)
        return value + best.cpu().numpy().reshape(value.shape).astype(float).clip(low, high)


def _device(actor: Any) -> Any:
    """Where a module, or a module's method, keeps its weights; any other actor may have a `device`."""
    owner = getattr(actor, "__self__", actor)
    weights = next(iter(owner.parameters()), owner) if hasattr(owner, "parameters") else owner
    return getattr(weights, "device", None)
