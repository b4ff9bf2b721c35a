"""The observation, within a ball around the true one, that changes a policy's action most."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Severities, Shift, within
from stable_worldmodel.shifts.entries import bounds_of


@dataclass(frozen=True)
class Adversarial(Shift):
    """Projected sign-gradient ascent from a random point; each episode keeps its best iterate.

    `actor` maps a float32 tensor of flattened observations in raw units, (batch, size), to actions.
    `eps` is the ball's radius in the maximum norm.
    """

    mode = "adversarial"
    remembers = False
    needs_actor = True
    main_entry_only = True
    raw_parameters = ("eps",)
    modifiers = ("steps", "actor")
    standard = Severities("eps", images=(2, 8), vectors=(0.03, 0.12), params={"steps": 2})

    eps: float = within(0.05, low=0, neutral=0.0)
    steps: int = within(10, low=1, high=10_000)
    actor: Callable[[Any], Any] | None = None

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
        space_low, space_high = bounds_of(space)
        low = np.maximum(np.broadcast_to(space_low, value.shape) - value, -radius)
        high = np.minimum(np.broadcast_to(space_high, value.shape) - value, radius)
        step_size = 2.5 * radius / self.steps

        def flat(array: np.ndarray) -> torch.Tensor:
            return torch.tensor(array.reshape(len(value), -1), dtype=torch.float32, device=_device(actor))

        with torch.inference_mode(False), torch.enable_grad():
            clean = flat(value)
            lowest = flat(low)
            highest = flat(high)
            delta = flat(noise.clip(low, high))
            reference = actor(clean).detach()
            best = delta
            best_gap = torch.full_like(delta[:, :1], -1)
            for step in range(self.steps + 1):
                tried = (delta.round() if whole else delta.clone()).requires_grad_()
                gap = (actor(clean + tried) - reference).reshape(len(value), -1).square().sum(1, keepdim=True)
                if not gap.requires_grad:
                    raise ValueError("The adversarial shift's actor must be differentiable in its input.")
                best = torch.where(gap > best_gap, tried.detach(), best)
                best_gap = torch.fmax(gap.detach(), best_gap)
                if step < self.steps:
                    (slope,) = torch.autograd.grad(gap.sum(), tried)
                    delta = (delta + step_size * slope.nan_to_num().sign()).clamp(lowest, highest)
        return value + best.cpu().numpy().reshape(value.shape).astype(float).clip(low, high)


def _device(actor: Any) -> Any:
    """Where a module, or a module's method, keeps its weights; any other actor may have a `device`."""
    owner = getattr(actor, "__self__", actor)
    weights = next(iter(owner.parameters()), owner) if hasattr(owner, "parameters") else owner
    return getattr(weights, "device", None)
