"""Reacher: a two-link arm, seen from above, takes the pose of a goal image."""

from pathlib import Path

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.base import Arrays, ModelRecipe, Outcome, Recipe
from stable_worldmodel.envs.mujoco.env import MujocoEnv
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.policy import Info, NoisyPolicy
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


class ExpertPolicy(NoisyPolicy):
    """Turns both joints towards the goal, the shoulder by the shorter way."""

    def get_action(self, info: Info) -> np.ndarray:
        return self._towards(info["sim_state"][:, :2], self.env.goal[:, :2], speed=1.0)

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
        self._plan: np.ndarray | None = None

    def get_action(self, info: Info) -> np.ndarray:
        angles = info["sim_state"][:, :2]
        poses = self.rng.uniform(-_RANGE, _RANGE, shape=(2,))
        speeds = self.rng.uniform(low=0.2, high=1.2, shape=(2,))
        fresh = np.hstack([poses, speeds])
        if self._plan is None:
            self._plan = fresh
        arrived = _gap(angles, self._plan[:, :2]) < SUCCESS_DISTANCE
        changes_its_mind = self.rng.uniform() < 0.06
        self._plan = np.where((arrived | changes_its_mind)[:, None], fresh, self._plan)
        return self._towards(angles, target=self._plan[:, :2], speed=self._plan[:, 2:])


class Reacher(MujocoEnv):
    """The state is the shoulder and elbow angles and their speeds; an action is their torques."""

    policies = {"default": WanderPolicy, "expert": ExpertPolicy}  # noqa: RUF012
    recipe = Recipe(
        episodes=1000,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 1000, "dynamics_steps": 3000, "width": 128, "depth": 2},
                heads=("proposal", "decoder"),
                plan={"num_samples": 32, "n_steps": 3, "topk": 4, "var_scale": 0.4},
            )
        },
    )
    curated = ("agent.mass", "agent.damping", "agent.strength")
    looks = ("light.intensity",)
    without = ("body.*.pos",)  # success is judged by the links' length

    def __init__(
        self, renderer: str = DEFAULT_RENDERER, camera: CameraSetting = None, backgrounds: Path | None = None
    ) -> None:
        xml = Path(__file__).with_suffix(".xml")
        super().__init__(xml, camera=camera, renderer=renderer, parts={"finger": ["finger"]}, backgrounds=backgrounds)

    def own_factors(self) -> tuple[dict[str, spaces.Factor], list[Constraint]]:
        start, goal = _STARTS.values()
        leaves: dict[str, spaces.Factor] = {
            key: spaces.Box(-_RANGE, _RANGE, dtype=np.float64, kind="start") for key in (start, goal)
        }

        def apart(factors: Factors) -> np.ndarray:
            return _gap(factors[start], factors[goal]) > 2 * SUCCESS_DISTANCE

        return leaves, [Constraint((goal, start), apart, "the goal must not be met")]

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
        arrived = gap < SUCCESS_DISTANCE
        return Outcome(reward=-gap, terminated=arrived, success=arrived)
