"""The true simulator behind the model interface: the ceiling of a planner, and a check of the evaluator."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel.envs import make_batch, resolve
from stable_worldmodel.envs.base import Simulator
from stable_worldmodel.episode import LABEL
from stable_worldmodel.models import Batch, Spec, WorldModel
from stable_worldmodel.variation import Factors


class SimulatorModel(WorldModel):
    """Its latent is the simulator's state and factors, in float64; its distances are those of `positions`."""

    def __init__(self, env_name: str, frameskip: int = 5, **env_kwargs: Any) -> None:
        env = make_batch(env_name, **env_kwargs)
        if not isinstance(env, Simulator) or env.single_action_space.dtype.kind != "f":  # type: ignore[union-attr]
            raise ValueError(f"{env_name} is not a simulator with continuous actions whose state can be set.")
        self.env, self.leaves = (
            env,
            {k: v for k, v in env.variation_space.leaves.items() if v.kind != "appearance"},
        )
        sizes = {
            "sim_state": env.state_sizes[-1],
            **{LABEL + k: int(np.prod(v.shape)) for k, v in self.leaves.items()},
        }
        actions = int(np.prod(env.single_action_space.shape or ()))
        super().__init__(Spec(vectors=sizes, action_size=actions, frameskip=frameskip, has_goal=env.has_goal))
        self.latent_size = sum(sizes.values())
        self.record = {
            "model": "simulator",
            "state_column": "sim_state",
            "probed": True,
            "world": {"env_name": resolve(env_name), **env_kwargs},
        }

    def encode(self, observation: Batch) -> Tensor:
        return torch.cat([observation[key].reshape(-1, size).double() for key, size in self.spec.vectors.items()], -1)

    def _split(self, latent: Tensor) -> tuple[np.ndarray, Factors]:
        state, *values = (part.numpy() for part in latent.split(list(self.spec.vectors.values()), -1))
        known = {
            k: v.reshape(-1, *leaf.shape).astype(leaf.dtype)
            for (k, leaf), v in zip(self.leaves.items(), values, strict=True)
        }
        return state, self.env.variation_space.defaults(len(state)) | known

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        current, factors = self._split(state)
        for step in action.unflatten(1, (self.spec.frameskip, -1)).unbind(1):
            current = self.env.advance(current, step.float().numpy(), factors, np.ones(len(current), bool))
        return torch.cat([torch.as_tensor(current), state[:, current.shape[1] :]], -1)

    def read_state(self, latents: Tensor) -> Tensor:
        states = latents[..., : self.spec.vectors["sim_state"]].flatten(0, -2).numpy()
        return torch.as_tensor(self.env.positions(states)).unflatten(0, latents.shape[:-1])

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        return (self.read_state(latent) - self.read_state(goal)).norm(dim=-1).float()
