"""The point maze and the ant maze of OGBench (Park et al., 2025), stepped a batch at a time."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium as gym
import mujoco
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel._internal.settings import between, typed
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.base import Arrays, ModelRecipe, Outcome, Recipe
from stable_worldmodel.envs.mujoco.base import ModelEnv, Picture
from stable_worldmodel.envs.mujoco.parts import find_parts
from stable_worldmodel.envs.mujoco.tasks.arm import yaw_of
from stable_worldmodel.envs.mujoco.tasks.navigation import Maze, PathExpert, PathPlay
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.envs.registry import make_gymnasium
from stable_worldmodel.variation import Constraint, Factors

_START_NOISE = 0.1
_STEPS_PER_STRIDE = 7.6
_LEG_DIRECTIONS = np.radians([45, 135, 225, 315])
_LEG_PHASES = np.radians([0, 180, 0, 180])
_KNEE_SIGNS = np.array([1, -1, -1, 1])


class _Locomaze(ModelEnv):
    """The reward is 1 at the goal, which ends the episode.

    Args:
        maze: which of the suite's mazes.
        task_id: one of the suite's five evaluation tasks; by default start and goal lie in random cells.
    """

    agent: str
    without: tuple[str, ...] = ("background.color",)
    objects = ("agent",)
    policies = {"default": PathPlay, "expert": PathExpert}  # noqa: RUF012

    @typed
    def __init__(
        self,
        maze: Literal["medium", "large", "giant"] = "medium",
        task_id: Annotated[int, between(1, 5)] | None = None,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
    ) -> None:
        with quiet():
            checks.require("ogbench.locomaze", "ogbench")
            env: Any = make_gymnasium(f"{self.agent}maze-{maze}-v0").unwrapped
            spec = mujoco.MjSpec.from_file(env.fullpath)
        Path(env.fullpath).unlink()  # the suite leaves it behind
        unit = env._maze_unit
        self.maze = Maze(env.maze_map == 1, first=env.ij_to_xy((0, 0)), spacing=(unit, unit))
        self.tolerance = {"agent": env._goal_tol}
        self._task = None if task_id is None else env.task_infos[task_id - 1]
        self._dress(spec)
        model = spec.compile()

        parts = find_parts(model, {"wall": "block_*", "target": "target"})
        picture = Picture(self.maze.camera(model) if camera is None else camera, renderer, backgrounds, ("target",))
        self.setup(spec, model, parts, env.frame_skip, picture)
        self.single_action_space = env.action_space
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)

    def _dress(self, spec: mujoco.MjSpec) -> None:
        """Draw the torso large enough to be seen from above. A site plays no part in the physics."""
        torso = spec.body("torso")
        ball = torso.geoms[0]
        radius = self.maze.visible_radius(ball.size[0])
        torso.add_site(size=[radius] * 3, pos=ball.pos, material=ball.material, rgba=ball.rgba)

    def _place(self, end: str, seeds: np.ndarray) -> np.ndarray:
        """The (x, y) of the `init` or the `goal`."""
        rng = Streams(seeds, f"maze {end}")
        if self._task is None:
            return self.maze.random_places(rng)
        return self._task[f"{end}_xy"] + self.maze.cell_size * rng.uniform(low=-0.25, high=0.25, shape=(2,))

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self.rest(len(seeds))
        rng = Streams(seeds, "start")
        self.qpos(state)[:] += rng.uniform(-_START_NOISE, _START_NOISE, shape=(self.model.nq,))
        self.qvel(state)[:] = rng.normal(std=_START_NOISE, shape=(self.model.nv,))
        state[:, :2] = self._place("init", seeds)
        return state

    def task_goal(self, start: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        goal = start.copy()
        goal[:, :2] = self._place("goal", seeds)
        return goal

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"agent": state[:, :2]}

    def valid(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        return self.maze.is_free(state[:, :2])

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        arrived = self.reached(self.state, self.goal, self.factors)
        return Outcome(reward=arrived.astype(float), terminated=arrived, success=arrived)

    @abstractmethod
    def steer(self, state: np.ndarray, way: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """See `navigation.MazeEnv`."""


class PointLocomaze(_Locomaze):
    """An action moves the ball by up to 0.2 along each axis. A goal is reached within 1."""

    agent = "point"
    without = (*_Locomaze.without, "agent.strength", "actuator.*")
    curated = ()  # an action sets the ball's place, so its mass plays no part
    recipe = Recipe(
        episodes=1000,
        episode_length=200,
        goal_offset=50,
        budget=100,
        task_budget=1000,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 1000, "dynamics_steps": 3000, "width": 128, "depth": 2},
                heads=("proposal", "decoder"),
            ),
            "keypoints": ModelRecipe(
                arguments={
                    "encoder_steps": 1500,
                    "dynamics_steps": 1500,
                    "policy_steps": 5000,
                    "width": 128,
                    "reach": 300,
                },
                heads=("decoder",),
                plan={"solver": "none"},
            ),
        },
    )
    _STRIDE = 0.2

    def own_factors(self) -> tuple[dict[str, spaces.Factor], list[Constraint]]:
        speed = spaces.Box(0.8, 1.2, init_value=1.0, dtype=np.float64, limits=(0.0, 3.0), kind="physics")
        return {"agent.speed": speed}, []

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        moved = state.copy()
        self.qpos(moved)[:] += self._STRIDE * action * factors["agent.speed"][:, None]
        self.qvel(moved)[:] = 0
        return super().advance(moved, np.zeros_like(action), factors, active)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"observation": self.qpos(state).copy()}

    def steer(self, state: np.ndarray, way: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return way / np.linalg.norm(way, axis=1, keepdims=True).clip(min=self._STRIDE)


class AntLocomaze(_Locomaze):
    """An action is the torques of eight joints. A goal is reached within 0.5."""

    agent = "ant"
    recipe = replace(PointLocomaze.recipe, episodes=2000, frameskip=2, goal_offset=24, budget=60, warmup=20, models={})

    def steer(self, state: np.ndarray, way: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A trot in any direction: diagonal legs take turns to push against `way`, with hip and knee.

        Its constants were found by the cross-entropy method, for speed on open ground.
        """
        qpos = self.qpos(state)
        qvel = self.qvel(state)
        heading = np.arctan2(way[:, 1], way[:, 0]) - yaw_of(qpos[:, 3:7])
        bearings = heading[:, None] - _LEG_DIRECTIONS
        phases = 2 * np.pi * steps[:, None] / _STEPS_PER_STRIDE + _LEG_PHASES
        swing = 1.1 * np.sin(bearings) * np.sin(phases)
        lift = 0.37 * np.cos(phases - 0.8)
        stretch = 0.8 * np.cos(bearings) * np.sin(phases)
        bend = _KNEE_SIGNS * (0.7 - lift - stretch)
        hip_torques = 1.1 * (swing - qpos[:, 7::2]) - 0.04 * qvel[:, 6::2]
        knee_torques = 1.1 * (bend - qpos[:, 8::2]) - 0.14 * qvel[:, 7::2]
        by_joint = np.stack([hip_torques, knee_torques], axis=2).reshape(len(state), -1)
        return by_joint[:, self.model.actuator_trnid[:, 0] - 1].clip(-1, 1)
