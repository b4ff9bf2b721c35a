"""The true simulator behind the model interface: the ceiling of a planner, and a check of the evaluator."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.envs import goals, resolve_typed
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import LABEL
from stable_worldmodel.models import Batch, Spec, WorldModel
from stable_worldmodel.models.arguments import Frames
from stable_worldmodel.planning.actions import ActionVectors
from stable_worldmodel.planning.mpc import WorldModelPolicy
from stable_worldmodel.planning.objectives import GoalObjective
from stable_worldmodel.planning.planner import PlanConfig
from stable_worldmodel.variation import Factors

_STEPS_AHEAD = 25


class SimulatorModel(WorldModel):
    """Its latent is the simulator's state and factors, in float64. Its distances are those of the env's goal rule.

    Planning for reward, a state also holds the last block's reward, and whether the episode goes on.

    Args:
        env_name: an env's id, a scene's path, or the settings of a World.
        plans_to_goals: by default as the env is scored; false plans for reward.
    """

    @typed
    def __init__(
        self, env_name: Any, frameskip: Frames = 5, plans_to_goals: bool | None = None, **env_kwargs: Any
    ) -> None:
        world = env_name if isinstance(env_name, WorldSettings) else WorldSettings(resolve_typed(env_name), env_kwargs)
        env = world.make_env()
        if not isinstance(env, Simulator):
            raise ValueError(f"{world.env_name} is not a simulator whose state can be set, so none can be planned in.")
        leaves = {key: leaf for key, leaf in env.variation_space.leaves.items() if leaf.kind != "appearance"}
        sizes = {LABEL + key: math.prod(leaf.shape) for key, leaf in leaves.items()}
        actions = ActionVectors.of(env.single_action_space)
        spec = Spec.reading(
            vectors={"sim_state": env.state_sizes[-1], **sizes},
            action_size=len(actions.low),
            discrete=actions.discrete,
            action_groups=actions.groups,
            lowest_choice=actions.lowest_choice,
            frameskip=frameskip,
            has_reward=env.has_reward,
            has_goal=env.has_goal if plans_to_goals is None else plans_to_goals,
        )
        super().__init__(spec)
        self.env = env
        self.leaves = leaves
        self.actions = actions
        self.latent_size = spec.vector_size
        env.reset(np.zeros(1, np.int64))
        positions = env.positions(env.state).shape[-1]
        if not spec.has_goal and np.isnan(self._scored(env.state, env.idle_action(), env.state, env.factors)[0]).any():
            raise ValueError(f"The reward of {world.env_name} depends on its goal, so plan towards the goal.")
        self.card = replace(
            self.card, model="simulator", arguments={}, world=world, state_column="sim_state", probed=positions
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The simulator runs on the CPU, so the model stays there. It takes tensors from any device."""
        return self

    def encode(self, observation: Batch) -> Tensor:
        return torch.cat([observation[key].reshape(-1, size).double() for key, size in self.spec.vectors.items()], -1)

    def _unpacked(self, latents: Tensor) -> tuple[np.ndarray, Factors]:
        """The states and the factors of (rows, latent)."""
        state, *labels = latents[:, : self.latent_size].cpu().split(list(self.spec.vectors.values()), -1)
        factors = self.env.variation_space.defaults(len(latents))
        for (key, leaf), values in zip(self.leaves.items(), labels, strict=True):
            factors[key] = values.numpy().reshape(-1, *leaf.shape).astype(leaf.dtype)
        return np.ascontiguousarray(state.numpy()), factors

    def _env_actions(self, block: Tensor) -> np.ndarray:
        """(rows, block size) -> (frameskip, rows, ...) as the env takes them."""
        if block.requires_grad:
            raise ValueError("The simulator has no gradients; plan in it with a sampling solver, such as cem.")
        steps = block.unflatten(1, (self.spec.frameskip, -1)).transpose(0, 1)
        return self.actions.to_env(steps.float().cpu().numpy())

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        return latents[:, -1] if self.spec.has_goal else F.pad(latents[:, -1], (0, 2))

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        current, factors = self._unpacked(state)
        reward = np.zeros(len(current))
        goes_on = np.ones(len(current), bool)
        for step in self._env_actions(action):
            is_sound = np.isfinite(current).all(1)  # a row that has diverged stays NaN, and so ranks last
            before = np.nan_to_num(current)
            current = np.where(is_sound[:, None], self.env.advance(before, step, factors, is_sound), np.nan)
            if not self.spec.has_goal:
                earned, ended = self._scored(before, step, current, factors)
                reward += np.where(goes_on, earned, 0)
                goes_on &= ~ended

        labels = state[:, current.shape[1] : self.latent_size]
        outcome = [] if self.spec.has_goal else [state.new_tensor(np.stack([reward, goes_on], 1))]
        return torch.cat([state.new_tensor(current), labels, *outcome], -1)

    def _scored(
        self, before: np.ndarray, action: np.ndarray, after: np.ndarray, factors: Factors
    ) -> tuple[np.ndarray, np.ndarray]:
        """A step's reward and whether it ends the episode. An env judges the episodes that it holds."""
        env = copy.copy(self.env)
        env.state = np.nan_to_num(after)
        env.factors = factors
        env.goal = np.full_like(after, np.nan)
        env.steps = np.ones(len(after), np.int64)
        env.state_given = env.goal_given = np.zeros(len(after), bool)
        reward, terminated, *_ = env.score(before, action)
        return np.where(np.isfinite(after).all(1), reward, np.nan), terminated

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if self.spec.has_goal:
            return super().outcome(state, action, following)
        return following[:, -2], following[:, -1]

    def read_state(self, latents: Tensor) -> Tensor:
        states = latents[..., : self.spec.vectors["sim_state"]].flatten(0, -2).cpu().numpy()
        return latents.new_tensor(self.env.positions(states)).unflatten(0, latents.shape[:-1])

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        """In tolerances, over all the places that count."""
        states, factors = self._unpacked(latent.flatten(0, -2))
        places = self.env.places(np.nan_to_num(states), factors)

        # Many plans share each goal, whose places are found once.
        goal_rows, owners = goal.flatten(0, -2).unique_consecutive(dim=0, return_inverse=True)
        owners = owners.view(goal.shape[:-1]).expand(latent.shape[:-1]).flatten().cpu().numpy()
        goal_places = {name: rows[owners] for name, rows in self.env.places(*self._unpacked(goal_rows)).items()}

        distances = np.linalg.norm(goals.errors(places, goal_places, self.env.tolerance), axis=0)
        distances[~np.isfinite(states).all(1)] = np.nan
        return latent.new_tensor(distances).float().view(latent.shape[:-1])


def ceiling_policy(policy: WorldModelPolicy, env_name: str | WorldSettings, **env_kwargs: Any) -> WorldModelPolicy:
    """A policy's own planner on the true simulator.

    The simulator has no learned cost. In place of one, its distance is taken at a plan's best step, over at least
    the usual horizon. A policy that does not search is replaced by the usual CEM.
    """
    spec = policy.model.spec
    if policy.solver.differentiates:
        raise ValueError("The simulator has no gradients, so a ceiling needs a sampling solver, such as cem.")
    simulator = SimulatorModel(env_name, spec.frameskip, plans_to_goals=spec.has_goal, **env_kwargs)
    config = replace(policy.config, history_len=None)
    objective = policy.objective
    if isinstance(objective, GoalObjective) and objective.cost == "temporal":
        objective = GoalObjective()
        config = replace(config, horizon=max(config.horizon, PlanConfig.horizon))
    if not policy.searches and spec.has_goal:
        config = replace(config, horizon=max(config.horizon, math.ceil(_STEPS_AHEAD / spec.frameskip)))
    solver = policy.solver if policy.searches else None
    return WorldModelPolicy(simulator, solver, config, objective, seed=policy.seed)
