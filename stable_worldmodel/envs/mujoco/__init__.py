"""MuJoCo models as envs: factors derived from the model, batched physics, pixels without a GPU."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports

if TYPE_CHECKING:
    from stable_worldmodel.envs.mujoco.env import MujocoEnv  # noqa: F401
    from stable_worldmodel.envs.mujoco.stepping import Diverged  # noqa: F401

__getattr__, __dir__ = exports(__name__, {"env": ["MujocoEnv"], "stepping": ["Diverged"]})
