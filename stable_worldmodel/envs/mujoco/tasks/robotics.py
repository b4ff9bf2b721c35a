"""What the tasks of Gymnasium-Robotics share."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.envs.mujoco.tasks.hosted import Hosted, Observation, Step
from stable_worldmodel.envs.registry import make_gymnasium


@cache
def load_robotics() -> None:
    """Register the suite's envs with Gymnasium."""
    with quiet():
        utils: Any = checks.require("gymnasium_robotics.utils.mujoco_utils", "robotics")
    # Its test `joint_type in (enum, ...)` has been false for NumPy integers since MuJoCo 3.12.
    joints = SimpleNamespace(**{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})
    utils.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joints})


class GoalTask(Hosted):
    """The suite's own goal is part of the observation. `flat` joins the two into one vector."""

    image_shape: tuple[int, int] | None = None
    has_success = True
    has_own_success = True
    flat = False

    def _open(self, task: str, arguments: dict[str, Any]) -> None:
        load_robotics()
        with quiet():
            self._env: Any = make_gymnasium(task, **arguments).unwrapped
        self.single_action_space = self._env.action_space

    def _shaped(self, observation: dict[str, np.ndarray]) -> Observation:
        if self.flat:
            return np.concatenate([observation["observation"], observation["desired_goal"]])
        return observation

    def begin(self, seed: int) -> Observation:
        return self._shaped(self._env.reset(seed=seed)[0])

    def act(self, action: np.ndarray) -> Step:
        observation, reward, terminated, _, info = self._env.step(action)
        return Step(self._shaped(observation), reward, terminated, info.get("is_success", info.get("success")))
