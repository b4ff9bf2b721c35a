"""Reacher: a two-link arm, seen from above, takes the pose of a goal image."""

from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.mujoco.env import MujocoEnv
from stable_worldmodel.policy import BasePolicy, Info, NoisyPolicy
from stable_worldmodel.variation import Constraint, Factors

LINK = 0.5
SUCCESS_DISTANCE = 0.15
_RANGE = np.array([np.pi, np.radians(135)])
_STARTS = {"state": "agent.start_angles", "goal_state": "goal.angles"}


def _points(angles: np.ndarray) -> np.ndarray:
    """(rows, 2, 2): the elbow's and the fingertip's (x, y)."""
    headings = np.cumsum(angles, axis=1)
    return np.cumsum(LINK * np.stack([np.cos(headings), np.sin(headings)], axis=-1), axis=1)


def _gap(angles: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How far the elbow or the fingertip, whichever is further, lies from its place in another pose."""
    return np.linalg.norm(_points(angles) - _points(others), axis=-1).max(1)


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


class Reacher(MujocoEnv):
    """The state is the shoulder and elbow angles and their speeds; an action is their torques."""

    has_goal = has_success = True
    curated = ("agent.mass", "agent.damping", "agent.strength")
    looks = ("light.intensity",)
    without = ("body.*.pos",)  # success is judged by the links' length

    def __init__(self, renderer: str = "warp") -> None:
        super().__init__(Path(__file__).with_suffix(".xml"), renderer=renderer, parts={"finger": "finger"})

    def own_factors(self) -> tuple[dict[str, spaces.Factor], list[Constraint]]:
        start, goal = _STARTS.values()
        leaves: dict[str, spaces.Factor] = {
            key: spaces.Box(-_RANGE, _RANGE, dtype=np.float64, kind="start") for key in (start, goal)
        }
        apart = Constraint(
            (goal, start),
            lambda f: _gap(f[start], f[goal]) > 2 * SUCCESS_DISTANCE,
            "the goal must not be met",
        )
        return leaves, [apart]

    def _at_rest(self, angles: np.ndarray) -> np.ndarray:
        state = self.rest(len(angles))
        self.qpos(state)[:] = angles
        return state

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return self._at_rest(factors[_STARTS["state"]])

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return self._at_rest(factors[_STARTS["goal_state"]])

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        return {_STARTS[option]: _wrapped(self.qpos(state)).clip(-_RANGE, _RANGE)}

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"observation": np.hstack([self.positions(state), self.qvel(state)])}

    def positions(self, state: np.ndarray) -> np.ndarray:
        return _points(self.qpos(state)).reshape(-1, 4)

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return _gap(self.qpos(state), self.qpos(goal)) < SUCCESS_DISTANCE

    def worth_planning(self, start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return _gap(self.qpos(start), self.qpos(goal)) > 3 * SUCCESS_DISTANCE

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        gap = _gap(self.qpos(self.state), self.qpos(self.goal))
        return Outcome(-gap, gap < SUCCESS_DISTANCE, gap < SUCCESS_DISTANCE)

    def collection_policy(self) -> BasePolicy:
        return WanderPolicy()


class ExpertPolicy(NoisyPolicy):
    """Turns both joints towards the goal, the shoulder by the shorter way."""

    def get_action(self, info: Info) -> np.ndarray:
        return self._towards(info["sim_state"][:, :2], self.env.goal[:, :2], 1.0)

    def _towards(self, angles: np.ndarray, target: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
        way = target - angles
        way[:, 0] = _wrapped(way[:, 0])
        return self.noisy(np.clip(4 * way, -speed, speed))


class WanderPolicy(ExpertPolicy):
    """Heads for one random pose after another, each joint at a speed of its own."""

    def __init__(self, action_noise: float = 0.4, seed: int | None = None) -> None:
        super().__init__(action_noise, seed)

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._plan: Any = None

    def get_action(self, info: Info) -> np.ndarray:
        angles = info["sim_state"][:, :2]
        fresh = np.hstack([self.rng.uniform(-_RANGE, _RANGE, (2,)), self.rng.uniform(0.2, 1.2, (2,))])
        if self._plan is None:
            self._plan = fresh
        arrived = _gap(angles, self._plan[:, :2]) < SUCCESS_DISTANCE
        self._plan = np.where((arrived | (self.rng.uniform() < 0.06))[:, None], fresh, self._plan)
        return self._towards(angles, self._plan[:, :2], self._plan[:, 2:])
