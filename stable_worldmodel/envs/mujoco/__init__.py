"""MuJoCo models as envs: factors derived from the model, batched physics, pixels without a GPU."""

from stable_worldmodel.envs.mujoco.env import Diverged, MujocoEnv

__all__ = ["Diverged", "MujocoEnv"]
