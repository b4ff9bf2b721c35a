"""Policies: from a batch of infos to a batch of actions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.lazy import exports
from stable_worldmodel._internal.streams import Streams

Info = Mapping[str, np.ndarray]


class BasePolicy:
    """Subclass this and write `get_action`.

    Attributes:
        reads_pixels: False lets a rollout draw its frames afterwards, which is faster.
        looks_every: the policy reads pixels only at multiples of this many steps; between, they may be stale.
        portable: True promises that the policy takes any batch size, that a copy of it acts the same, and
            that an episode's actions depend on that episode alone. Collection then runs on all cores.
        trained_on: the run seeds of its training episodes, on which `World.evaluate` will not score it.
    """

    reads_pixels = True
    looks_every = 1
    portable = False
    trained_on: Sequence[int] = ()

    def set_env(self, env: Any) -> None:
        """Receives `world.envs`."""
        self.env = env

    def reset(self, seeds: np.ndarray) -> None:
        """Called with the episode seeds whenever a batch of episodes starts."""

    def get_action(self, info: Info) -> np.ndarray:
        """One action per env. `info` holds the world's info, overlaid with the (shifted) observation."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """What a dataset records of this policy: its class and its public scalar attributes."""
        scalars = {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and isinstance(value, bool | int | float | str)
        }
        return {"name": f"{type(self).__module__}.{type(self).__qualname__}", **scalars}


Policy = BasePolicy


class ScriptedPolicy(BasePolicy):
    """A portable policy that needs no pixels and takes its noise from `self.rng`."""

    reads_pixels = False
    portable = True

    def __init__(self, seed: int | None = None) -> None:
        self.seed = checks.whole("seed", seed or 0)

    def reset(self, seeds: np.ndarray) -> None:
        self.rng = Streams(seeds, f"policy/{self.seed}")


class NoisyPolicy(ScriptedPolicy):
    """A scripted policy for actions in -1..1, with Gaussian noise of std `action_noise` on each."""

    def __init__(self, action_noise: float = 0.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.action_noise = checks.number("action_noise", action_noise, low=0)

    def noisy(self, action: np.ndarray) -> np.ndarray:
        return (action + self.rng.normal(0.0, self.action_noise, action.shape[1:])).clip(-1, 1)


class RandomPolicy(ScriptedPolicy):
    """Uniform actions; standard normal ones where the action space has no bounds."""

    def get_action(self, info: Info) -> np.ndarray:
        space = self.env.single_action_space
        if isinstance(space, gym.spaces.Box):
            if space.is_bounded():
                draw = self.rng.uniform if space.dtype.kind == "f" else self.rng.integers
                return draw(space.low, space.high, space.shape)
            return self.rng.normal(shape=space.shape).clip(space.low, space.high)
        if isinstance(space, gym.spaces.MultiBinary):
            return self.rng.integers(0, 1, space.shape)
        count = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        return self.rng.integers(space.start, space.start + count - 1, space.shape)


class _Adapter(BasePolicy):
    """A plain function, or an object with `get_action` that is no BasePolicy."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def set_env(self, env: Any) -> None:
        if hasattr(self._inner, "set_env"):
            self._inner.set_env(env)

    def reset(self, seeds: np.ndarray) -> None:
        if reset := getattr(self._inner, "reset", None):
            reset(*[seeds] * ("seeds" in checks.parameters(reset)))

    def get_action(self, info: Info) -> np.ndarray:
        return getattr(self._inner, "get_action", self._inner)(info)

    def settings(self) -> dict[str, Any]:
        named = self._inner if hasattr(self._inner, "__qualname__") else type(self._inner)
        return {"name": f"{named.__module__}.{named.__qualname__}"}


def as_policy(policy: BasePolicy | Callable[[Info], np.ndarray]) -> BasePolicy:
    if isinstance(policy, BasePolicy):
        return policy
    if not callable(policy) and not hasattr(policy, "get_action"):
        raise ValueError(f"A policy is a function of the info, or has get_action(info); {policy!r} is neither.")
    return _Adapter(policy)


# The planning policy is reachable from here too, without this module loading torch.
__getattr__, _ = exports("stable_worldmodel", {"planning": ["WorldModelPolicy", "PlanConfig"]})
