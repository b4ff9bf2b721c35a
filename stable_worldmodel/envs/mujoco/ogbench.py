"""The cube and scene manipulation tasks of OGBench (Park et al., 2025), with its data-collection starts."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.envs import make_single
from stable_worldmodel.envs.base import Arrays
from stable_worldmodel.envs.mujoco.hosted import Hosted, Kept, Step
from stable_worldmodel.envs.mujoco.quiet import quiet

_TARGETS = ("cube", "button", "drawer", "window")
_SCENE = (
    "cur_button_states",
    "target_button",
    "target_button_states",
    "target_drawer_pos",
    "target_window_pos",
)


class Cube(Hosted):
    """A UR5e arm and a cube. Success is the cube at `info['target_position']`, which pixels do not show."""

    has_success = True
    curated = ("agent.mass", "agent.strength", "cube.mass", "gravity.z")
    without: Sequence[str] = ("background.color",)
    task = "cube-single-v0"

    def __init__(self, camera: Any = "front_pixels", renderer: str = "warp") -> None:
        with quiet():
            files = checks.require("ogbench.manipspace.mjcf_utils", "ogbench")
            env: Any = make_single(self.task, mode="data_collection", visualize_info=False).unwrapped
            env.reset(seed=0)  # which builds the model
            spec = mujoco.MjSpec.from_string(files.to_string(env.mjcf_model), assets=files.get_assets(env.mjcf_model))
            self._env, self.single_action_space = env, env.action_space
        kept = [Kept(env.data, name, env._pinch_site_id) for name in ("site_xpos", "site_xmat")]
        self.host(
            spec,
            env.model,
            env.data,
            env._n_steps,
            camera,
            renderer,
            {"cube": "object_0"},
            kept + self.remembered(),
        )

    def remembered(self) -> list[Kept]:
        return []

    def begin(self, seed: int) -> np.ndarray:
        return self._env.reset(seed=seed)[0]

    def act(self, action: np.ndarray) -> Step:
        observation, reward, terminated, _, info = self._env.step(action)
        return observation, reward, terminated, info["success"]

    def look(self) -> np.ndarray:
        return self._env.compute_observation()

    def describe(self, state: np.ndarray) -> Arrays:
        return {**super().describe(state), "target_position": state[:, self.layout["mocap_pos"]]}


class Scene(Cube):
    """Adds a drawer and a window, and two buttons that lock them. An episode asks for one of them."""

    task = "scene-v0"
    # The locks set these dampings, and show in the colours of the buttons and handles.
    without = (*Cube.without, "joint.*_slide.damping", "button*.color", "drawer*.color", "window*.color")

    @property
    def target(self) -> int:
        return _TARGETS.index(self._env._target_task)

    @target.setter
    def target(self, number: int) -> None:
        self._env._target_task = _TARGETS[number]

    def remembered(self) -> list[Kept]:
        env, model, locked = self._env, self._env.model, ("drawer", "window")
        return [
            Kept(self, "target"),
            *(Kept(env, f"_{name}") for name in _SCENE),
            Kept(model, "dof_damping", [model.joint(f"{name}_slide").dofadr[0] for name in locked]),
            Kept(model, "mat_rgba", [model.mat(f"{name}_handle").id for name in locked]),
            Kept(model, "geom_rgba", np.ravel(env._button_geom_ids_list)),
        ]

    def describe(self, state: np.ndarray) -> Arrays:
        return {
            **super().describe(state),
            "target_task": state[:, self.layout["target"].start].astype(np.int64),
        }
