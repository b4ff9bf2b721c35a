"""PushT's scripted policies."""

from typing import Annotated

import numpy as np

from stable_worldmodel._internal.settings import Count, Seed, between, typed
from stable_worldmodel.envs.pusht import pushing, shapes
from stable_worldmodel.envs.pusht.factors import agent_at, block_at
from stable_worldmodel.envs.pusht.physics import ACTION_REACH, DT, SUBSTEPS
from stable_worldmodel.envs.pusht.shapes import INSIDE
from stable_worldmodel.policy import Info, NoisyPolicy

_AIM_MARGIN = 20


class PusherPolicy(NoisyPolicy):
    """Heads for a fresh point on or near the block every `period` steps, each time at another pace."""

    __module__ = "stable_worldmodel.envs.pusht.env"  # the name that datasets record

    @typed
    def __init__(
        self, period: Count = 8, action_noise: Annotated[float, between(0)] = 0.1, seed: Seed | None = None
    ) -> None:
        super().__init__(action_noise, seed)
        self.period = period

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._point: np.ndarray | None = None

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        if self._point is None or info["step_idx"].max() % self.period == 0:
            self._point = self._point_near_block(state)
            self._pace = self.rng.uniform(0.3, 1.0, shape=(1,))
        way = (self._point - state[:, :2]) / ACTION_REACH
        distance = np.sqrt((way**2).sum(1, keepdims=True))
        way *= self._pace / np.maximum(distance, self._pace)
        return self.env.action_for(self.noisy(way))

    def _point_near_block(self, state: np.ndarray) -> np.ndarray:
        factors = self.env.factors
        centre = shapes.centres(block_at(state[:, 2:4], state[:, 4], factors))
        reach = shapes.REACH[factors["block.shape"]] * factors["block.scale"] + _AIM_MARGIN
        return (centre + reach[:, None] * self.rng.uniform(-1.0, 1.0, shape=(2,))).clip(*INSIDE)


class ExpertPolicy(NoisyPolicy):
    """Pushes the block onto its goal, then goes to the agent's."""

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        goal = self.env.goal
        factors = self.env.factors
        block = block_at(state[:, 2:4], state[:, 4], factors)
        goal_block = block_at(goal[:, 2:4], goal[:, 4], factors)
        move = pushing.next_moves(agent_at(state[:, :2], factors), block, goal_block, agent_at(goal[:, :2], factors))

        per_offset, per_velocity = _response(factors["physics.kp"], factors["physics.kv"])
        offset = (move - per_velocity * state[:, 5:7]) / per_offset / ACTION_REACH
        offset /= np.maximum(np.abs(offset).max(axis=1, keepdims=True), 1)
        return self.env.action_for(self.noisy(offset))


def _response(kp: np.ndarray, kv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far a step moves the agent per pixel of its target's offset, and per unit of its velocity."""
    target = np.array([1.0, 0.0])
    velocity = np.array([0.0, 1.0])
    position = np.zeros((len(kp), 2))
    for _ in range(SUBSTEPS):
        velocity = velocity + (kp[:, None] * (target - position) - kv[:, None] * velocity) * DT
        position = position + velocity * DT
    return position[:, :1], position[:, 1:]
