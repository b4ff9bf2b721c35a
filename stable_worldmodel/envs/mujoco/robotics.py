"""Fetch and PointMaze, from Gymnasium-Robotics."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.envs import make_single
from stable_worldmodel.envs.mujoco.hosted import Hosted, Kept, Step
from stable_worldmodel.envs.mujoco.quiet import quiet

_FETCH_CAMERA = {"lookat": (1.25, 0.75, 0.55), "distance": 1.5, "azimuth": 150, "elevation": -25}


@cache
def load_robotics() -> None:
    """Register the suite's envs with Gymnasium."""
    with quiet():
        utils: Any = checks.require("gymnasium_robotics.utils.mujoco_utils", "robotics")
    # Its test `joint_type in (enum, ...)` has been false for NumPy integers since MuJoCo 3.12.
    joints = SimpleNamespace(**{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})
    utils.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joints})


class _GoalTask(Hosted):
    """The goal is part of the observation, and is drawn as a marker."""

    has_success = True
    image_shape: tuple[int, int] | None = None
    _flat = False

    def _open(self, task: str, arguments: dict[str, Any]) -> Any:
        load_robotics()
        with quiet():
            self._env: Any = make_single(task, **arguments).unwrapped
        self.single_action_space = self._env.action_space
        return self._env

    def _shaped(self, observation: dict[str, np.ndarray]) -> Any:
        return np.r_[observation["observation"], observation["desired_goal"]] if self._flat else observation

    def begin(self, seed: int) -> Any:
        return self._shaped(self._env.reset(seed=seed)[0])

    def act(self, action: np.ndarray) -> Step:
        observation, reward, terminated, _, info = self._env.step(action)
        return self._shaped(observation), reward, terminated, info.get("is_success", info.get("success"))


class Fetch(_GoalTask):
    """`flat` joins observation and desired goal into one vector. With `pixels`, a World draws by default."""

    def __init__(
        self,
        task: str,
        flat: bool = False,
        pixels: bool = False,
        camera: Any = None,
        renderer: str = "warp",
        **arguments: Any,
    ) -> None:
        env, self._flat, self.image_shape = self._open(task, arguments), flat, (64, 64) if pixels else None
        model, data = env.model, env.data
        self._marker, gripper = model.site("target0").id, model.body("robot0:gripper_link").id
        parts = {"agent": "robot0:base_link", "table": "table0", "target": "target0"}
        self.curated = ("agent.mass", "gravity.z")
        if env.has_object:
            parts["object"] = "object0"
            self.curated += ("object.mass", "geom.object0.friction")
        self.without = ("robot0_mocap.*",)
        kept = [Kept(env, "goal"), Kept(model, "site_pos", self._marker)]
        kept += [Kept(data, name, gripper) for name in ("xpos", "xquat")]
        with quiet():
            spec = mujoco.MjSpec.from_file(env.fullpath)
        self.host(
            spec,
            model,
            data,
            env.n_substeps,
            _FETCH_CAMERA if camera is None else camera,
            renderer,
            parts,
            kept,
        )

    def begin(self, seed: int) -> Any:
        observation, model = super().begin(seed), self._env.model
        model.site_pos[self._marker] = self._env.goal - self._env.data.xpos[model.site_bodyid[self._marker]]
        return observation

    def look(self) -> Any:
        return self._shaped(self._env._get_obs())

    def positions(self, state: np.ndarray) -> np.ndarray:
        """The gripper's and the object's, in metres."""
        return state[:, self.layout["observation"]][:, : 6 if self._env.has_object else 3]


class PointMaze(_GoalTask):
    """A ball in a maze, seen from above."""

    curated = ("agent.mass", "agent.damping", "agent.strength")
    without = ("background.color",)

    def __init__(self, task: str, camera: Any = None, renderer: str = "warp", **arguments: Any) -> None:
        if arguments.get("reset_target"):
            raise ValueError("reset_target draws goals within an episode, which a state could not replay.")
        env = self._open(task, arguments)
        above = {
            "lookat": (0, 0, 0),
            "distance": 1.3 * max(np.shape(env.maze.maze_map)),
            "azimuth": 90,
            "elevation": -90,
        }
        kept = [Kept(env, "goal"), Kept(env.model, "site_pos", env.target_site_id)]
        parts = {"wall": "block_*", "target": "target"}
        spec = mujoco.MjSpec.from_file(env.tmp_xml_file_path)
        Path(env.tmp_xml_file_path).unlink()  # the suite leaves it behind
        self.host(spec, env.model, env.data, 1, above if camera is None else camera, renderer, parts, kept)

    def look(self) -> Any:
        return self._env._get_obs(self._env.point_env._get_obs()[0])
