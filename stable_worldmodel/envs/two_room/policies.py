"""TwoRoom's scripted policies."""

from typing import Annotated

import numpy as np

from stable_worldmodel._internal.settings import Seed, between
from stable_worldmodel.envs.two_room import geometry
from stable_worldmodel.envs.two_room.geometry import CENTRE, MARGIN
from stable_worldmodel.policy import Info, NoisyPolicy

_WAYPOINT_REACH = CENTRE - MARGIN - 7
_ARRIVED = 10
_CHANCE_OF_TURNING = 0.02


class ExpertPolicy(NoisyPolicy):
    """Heads for the target, through the best door if it is in the other room."""

    __module__ = "stable_worldmodel.envs.two_room"  # the name that datasets record

    def get_action(self, info: Info) -> np.ndarray:
        return self._towards(info["sim_state"], self.env.goal)

    def _towards(self, position: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.noisy(geometry.towards(geometry.layouts(self.env.factors), position, target))


class WanderPolicy(ExpertPolicy):
    """Visits random points of both rooms, noisily enough to bump into walls on the way."""

    __module__ = ExpertPolicy.__module__

    def __init__(self, action_noise: Annotated[float, between(0)] = 0.5, seed: Seed | None = None) -> None:
        super().__init__(action_noise, seed)

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._waypoint: np.ndarray | None = None

    def get_action(self, info: Info) -> np.ndarray:
        # Waypoints lean towards the edges, since the ways between them lean towards the middle.
        fresh = CENTRE + _WAYPOINT_REACH * np.sin(self.rng.uniform(-np.pi / 2, np.pi / 2, shape=(2,)))
        waypoint = fresh if self._waypoint is None else self._waypoint
        position = info["sim_state"]
        arrived = ((position - waypoint) ** 2).sum(1) < _ARRIVED**2
        turning = self.rng.uniform() < _CHANCE_OF_TURNING
        self._waypoint = np.where((arrived | turning)[:, None], fresh, waypoint)
        return self._towards(position, self._waypoint)
