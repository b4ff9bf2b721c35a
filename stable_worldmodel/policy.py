"""Policies: from a batch of infos to a batch of actions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.lazy import exports
from stable_worldmodel._internal.registry import Registry
from stable_worldmodel._internal.settings import Seed, between, signature_of, typed
from stable_worldmodel._internal.streams import Streams

Info = Mapping[str, np.ndarray]

TIMESCALES = (2.0, 6.0, 20.0)
"""The steps over which the parts of smooth exploration noise forget their past."""

_UNIFORM_GAIN = 0.85  # the tanh of this times a standard normal number is nearly uniform


class BasePolicy:
    """Subclass this and write `get_action`.

    Attributes:
        reads_pixels: False lets a rollout draw its frames afterwards, which is faster.
        looks_every: the policy reads pixels only at multiples of this many steps; between, they may be stale.
        portable: True promises that the policy takes any batch size, that a copy of it acts the same, and
            that an episode's actions depend on that episode alone. Collection then runs on all cores.
        plays_on: it pursues targets of its own, so the env's own success does not end its rollouts.
        trained_on: the run seeds of its training episodes, on which `World.evaluate` will not score it.
    """

    reads_pixels = True
    looks_every = 1
    portable = False
    plays_on = False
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

    @typed
    def __init__(self, seed: Seed | None = None) -> None:
        self.seed = seed or 0

    def reset(self, seeds: np.ndarray) -> None:
        self.rng = Streams(seeds, f"policy/{self.seed}")


class NoisyPolicy(ScriptedPolicy):
    """A scripted policy for actions in -1..1, with Gaussian noise of std `action_noise` on each."""

    @typed
    def __init__(self, action_noise: Annotated[float, between(0)] = 0.0, seed: Seed | None = None) -> None:
        super().__init__(seed)
        self.action_noise = action_noise

    def noisy(self, action: np.ndarray) -> np.ndarray:
        return (action + self.rng.normal(0.0, self.action_noise, action.shape[1:])).clip(-1, 1)


class RandomPolicy(ScriptedPolicy):
    """White noise: uniform actions, or standard normal ones where the action space has no bounds."""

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


class SmoothNoise:
    """Noise of std 1 that is correlated in time at several scales. Each call gives the next step's.

    It is a sum of Ornstein-Uhlenbeck processes, one for each of `timescales`, which are in steps.
    """

    def __init__(self, rng: Streams, shape: Sequence[int], timescales: Sequence[float] = TIMESCALES) -> None:
        self._rng = rng
        self._shape = (len(timescales), *shape)
        self._memory = np.exp(-1 / np.array(timescales, float)).reshape(-1, *[1] * len(shape))
        self._renewal = np.sqrt(1 - self._memory**2)
        self._levels = rng.normal(shape=self._shape)

    def __call__(self) -> np.ndarray:
        self._levels = self._memory * self._levels + self._renewal * self._rng.normal(shape=self._shape)
        return self._levels.sum(1) / math.sqrt(self._shape[0])


class SmoothPolicy(ScriptedPolicy):
    """Continuous actions that keep their direction for a while, and so travel further than white noise does."""

    @typed
    def __init__(
        self, timescales: tuple[Annotated[float, between(0.01)], ...] = TIMESCALES, seed: Seed | None = None
    ) -> None:
        super().__init__(seed)
        if not timescales:
            raise ValueError("timescales takes at least one number of steps.")
        self.timescales = timescales

    def set_env(self, env: Any) -> None:
        space = env.single_action_space
        if not _is_continuous(space):
            raise ValueError(f"Smooth exploration needs continuous actions, and these are {space}. Use `random`.")
        self.env = env
        self._bounded = space.bounded_below & space.bounded_above
        low = np.where(self._bounded, space.low, 0).astype(float)
        high = np.where(self._bounded, space.high, 0).astype(float)
        self._middle = (low + high) / 2
        self._reach = (high - low) / 2

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._noise = SmoothNoise(self.rng, self.env.single_action_space.shape, self.timescales)

    def get_action(self, info: Info) -> np.ndarray:
        space = self.env.single_action_space
        noise = self._noise()
        spread_evenly = self._middle + self._reach * np.tanh(_UNIFORM_GAIN * noise)
        if self._bounded.all():
            return spread_evenly
        return np.where(self._bounded, spread_evenly, noise.clip(space.low, space.high))

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "timescales": list(self.timescales)}


class DoNothingPolicy(ScriptedPolicy):
    """Holds the action that leaves things as they were at the start."""

    def reset(self, seeds: np.ndarray) -> None:
        self._action = self.env.idle_action()

    def get_action(self, info: Info) -> np.ndarray:
        return self._action


class ReplayPolicy(ScriptedPolicy):
    """Plays (episodes, steps, ...) actions open loop, over again if they run out."""

    def __init__(self, actions: np.ndarray) -> None:
        super().__init__()
        self._actions = actions

    def get_action(self, info: Info) -> np.ndarray:
        step = info["step_idx"].max()
        return self._actions[:, step % self._actions.shape[1]]


def exploration_policy(action_space: gym.Space) -> ScriptedPolicy:
    """How to explore an env of which nothing else is known."""
    return SmoothPolicy() if _is_continuous(action_space) else RandomPolicy()


def _is_continuous(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Box) and space.dtype.kind == "f"


POLICIES: Registry[type] = Registry("policy")
"""The policies that every env has."""


def register(name: str, policy: type | Callable[[Info], np.ndarray]) -> None:
    """Give a policy class or function a name for `swm collect --policy`."""
    POLICIES.add(name, policy)  # type: ignore[arg-type]


register("random", RandomPolicy)
register("smooth", SmoothPolicy)
POLICIES.add("planner", "stable_worldmodel.planning:WorldModelPolicy")  # it loads torch


class _Adapter(BasePolicy):
    """A plain function, or an object with `get_action` that is no BasePolicy."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def set_env(self, env: Any) -> None:
        if hasattr(self._inner, "set_env"):
            self._inner.set_env(env)

    def reset(self, seeds: np.ndarray) -> None:
        reset = getattr(self._inner, "reset", None)
        if reset is None:
            return
        if "seeds" in signature_of(reset).parameters:
            reset(seeds=seeds)
        else:
            reset()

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
