"""The point mazes of Gymnasium-Robotics (Fu et al., 2020)."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.envs.base import Arrays, ModelRecipe, Recipe
from stable_worldmodel.envs.mujoco.base import Picture
from stable_worldmodel.envs.mujoco.settings import Revision
from stable_worldmodel.envs.mujoco.tasks.hosted import Kept, Observation
from stable_worldmodel.envs.mujoco.tasks.navigation import Maze, PathExpert, PathPlay
from stable_worldmodel.envs.mujoco.tasks.robotics import GoalTask
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.variation import Factors

_CRUISE = 4.0  # metres a second


class PointMaze(GoalTask):
    """A ball in a maze, seen from above. A goal is reached within 0.45 of a cell's width.

    Args:
        show_target: draw the suite's marker, which gives its goal away.
        revision: 1 has the wider view and smaller ball of version 0.2.
    """

    curated = ("agent.mass", "agent.damping", "agent.strength")
    without = ("background.color",)
    tolerance = {"ball": 0.45}  # noqa: RUF012
    objects = ("ball",)
    policies = {"default": PathPlay, "expert": PathExpert}  # noqa: RUF012
    recipe = Recipe(
        episodes=1000,
        episode_length=300,
        frameskip=10,
        goal_offset=80,
        budget=160,
        task_budget=800,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 1000, "dynamics_steps": 4000, "width": 128, "depth": 2},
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
                frameskip=5,
            ),
        },
    )

    @typed
    def __init__(
        self,
        task: str,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
        show_target: bool = False,
        revision: Revision = 2,
        **arguments: Any,
    ) -> None:
        self._open(task, arguments)
        env = self._env
        spec = mujoco.MjSpec.from_file(env.tmp_xml_file_path)
        Path(env.tmp_xml_file_path).unlink()  # the suite leaves it behind
        if env.reset_target:
            raise ValueError("reset_target draws goals within an episode, which a state could not replay.")
        walls = np.array([[cell == 1 for cell in row] for row in env.maze.maze_map])
        self.maze = Maze(walls, first=env.maze.cell_rowcol_to_xy((0, 0)), spacing=(1.0, -1.0))

        if revision == 1:
            above = {"lookat": (0, 0, 0), "distance": 1.3 * max(walls.shape), "azimuth": 90, "elevation": -90}
        else:
            above = self.maze.camera(env.model)
            ball = env.model.site("particle_site")
            ball.size[0] = spec.site("particle_site").size[0] = self.maze.visible_radius(ball.size[0])
        hidden = () if show_target else ("target",)
        self.host(
            spec,
            env.model,
            env.data,
            frame_skip=1,
            picture=Picture(above if camera is None else camera, renderer, backgrounds, hidden),
            parts={"wall": "block_*", "target": "target"},
            kept=[Kept(env, "goal"), Kept(env.model, "site_pos", env.target_site_id)],
        )

    def look(self) -> Observation:
        return self._env._get_obs(self._env.point_env._get_obs()[0])

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"ball": self.qpos(state)}

    def valid(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        return self.maze.is_free(self.qpos(state))

    def task_goal(self, start: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        goal = start.copy()
        self.qpos(goal)[:] = start[:, self.layout["goal"]]
        self.qvel(goal)[:] = 0
        return self.observed_anew(goal, factors)

    def steer(self, state: np.ndarray, way: np.ndarray, steps: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(way, axis=1, keepdims=True)
        velocity = _CRUISE * way / distance.clip(min=0.6)
        return (0.6 * (velocity - self.qvel(state))).clip(-1, 1)
