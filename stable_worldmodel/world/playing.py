"""One batch of episodes, played and compressed, in this process or from a description in another."""

import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from stable_worldmodel.data.hdf5.writing import pack
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.episode import Episodes
from stable_worldmodel.policy import BasePolicy

if TYPE_CHECKING:
    from stable_worldmodel.world.world import World

Options = Mapping[str, Any] | None


@dataclass(frozen=True)
class Batch:
    """Attributes:
    episodes: those that stayed stable, compressed.
    diverged: the seeds of the others.
    cause: what went wrong in the first of those.
    """

    episodes: Episodes
    diverged: tuple[int, ...] = ()
    cause: str = ""


def cut(seeds: np.ndarray, size: int) -> list[np.ndarray]:
    return [seeds[first : first + size] for first in range(0, len(seeds), size)]


def play(world: World, options: Options, seeds: np.ndarray) -> Batch:
    episodes = world.rollout(seeds, options, allow_divergence=True)
    lost = np.flatnonzero(episodes.diverged)
    if not len(lost):
        return Batch(pack(episodes))
    stable = episodes.select(~episodes.diverged)
    return Batch(
        episodes=pack(stable) if len(stable.lengths) else Episodes(stable.lengths, {}),
        diverged=tuple(seeds[lost].tolist()),
        cause=str(world.envs.divergence(int(lost[0]))),
    )


@dataclass(frozen=True)
class Job:
    """All that another process needs to play a World's episodes.

    Attributes:
        policy: a copy without its env, which may hold pointers.
        registration, gym_spec: how the env was registered, which a script may have done.
    """

    world_class: type[World]
    settings: WorldSettings
    policy: BasePolicy
    options: Options
    registration: registry.Registration | None
    gym_spec: gym.envs.registration.EnvSpec | None

    @classmethod
    def of(cls, world: World, options: Options) -> Job:
        settings = world.to_settings()
        origin = settings.origin if settings.origin in sys.modules else None  # a file may have named it
        return cls(
            world_class=type(world),
            settings=replace(settings, shifts=tuple(world.pipeline.specs), origin=origin),
            policy=copy.deepcopy(world.policy, {id(world.envs): None}),
            options=options,
            registration=registry.registered().get(world.env_name),
            gym_spec=gym.registry.get(world.env_name),
        )

    def make_world(self) -> World:
        name = self.settings.env_name
        self.settings.import_origin()
        if self.registration is not None and name not in registry.registered():
            registry.REGISTRY.add(name, self.registration, origin=self.settings.origin)
        if self.gym_spec is not None:
            gym.registry.setdefault(name, self.gym_spec)
        world = self.world_class.from_settings(self.settings)
        world.set_policy(copy.deepcopy(self.policy))
        return world

    def play_once(self, seeds: np.ndarray) -> Batch:
        with self.make_world() as world:
            return play(world, self.options, seeds)
