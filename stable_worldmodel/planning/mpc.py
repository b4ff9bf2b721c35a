"""Model-predictive control: plan, act for a while, look, and plan again."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import Seed, convert
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.models import WorldModel, load_model
from stable_worldmodel.models.running import choose_device, encode_arrays, fast_math, in_chunks
from stable_worldmodel.planning.actions import ActionVectors
from stable_worldmodel.planning.base import HOW_TO_PLAN, NonNegative, Solver, best_plan, draw, most_likely
from stable_worldmodel.planning.chunks import chunk_sizes
from stable_worldmodel.planning.objectives import Objective
from stable_worldmodel.planning.planner import PlanConfig, check_settings, planner_for
from stable_worldmodel.policy import BasePolicy, Info


def check_plan(plan: Mapping[str, Any] | None) -> None:
    """Raise for whatever is wrong with keyword arguments for a WorldModelPolicy, before there is a model."""
    settings = convert("plan", plan or {}, dict[str, Any]).copy()
    convert("seed", settings.pop("seed", 0), Seed)
    convert("action_noise", settings.pop("action_noise", 0), NonNegative)
    choose_device(settings.pop("device", "auto"))
    _require_objects(settings.pop("config", None), settings.pop("objective", None))
    check_settings(settings)


def _require_objects(config: object, objective: object) -> None:
    if not isinstance(config, PlanConfig | None) or not (objective is None or callable(objective)):
        raise ValueError("`config` and `objective` take objects. Give their fields directly, as in {horizon: 3}.")


class WorldModelPolicy(BasePolicy):
    """Plans towards the env's goal, or for reward if the model was trained to.

    Whatever is not given as an object is built from flat settings: the model's `plan`, overruled by `settings`.
    Those are `solver` (a name) and any field of that solver, of PlanConfig and of the objective.

    Args:
        model: a model, or its folder.
        device: `auto` loads a folder on the best device that the machine has, and leaves a model where it is.
        action_noise: for collecting data. The standard deviation of the noise on each action, in halves of its
            range; for discrete actions, the chance of a random one.
    """

    def __init__(
        self,
        model: WorldModel | str | Path | None = None,
        solver: Solver | str | None = None,
        config: PlanConfig | None = None,
        objective: Objective | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        action_noise: float = 0.0,
        **settings: Any,
    ) -> None:
        if model is None or isinstance(model, Solver):
            raise ValueError(f"WorldModelPolicy needs a model, or its folder, as `model`. {HOW_TO_PLAN}")
        if isinstance(model, torch.nn.Module) and not isinstance(model, WorldModel):
            raise ValueError(f"{type(model).__name__} is no WorldModel; `swm.adopt` makes one of it.")
        self.seed = convert("seed", seed, Seed)
        self.action_noise = convert("action_noise", action_noise, NonNegative)
        _require_objects(config, objective)
        if not isinstance(model, WorldModel):
            model = load_model(convert("model", model, Path), device)
        elif str(device).casefold() != "auto":
            model = model.to(choose_device(device))
        self.model = model.eval()

        planner = planner_for(model, solver, config, objective, settings)
        self.solver = planner.solver
        self.config = planner.config
        self.objective = planner.objective
        self.searches = planner.searches(model)
        self._chunks = chunk_sizes(model, planner)

        self.portable = model.device.type == "cpu"
        self.reads_pixels = bool(model.spec.images)
        self.looks_every = model.spec.frameskip
        self.trained_on = () if model.card.seen is None else model.card.seen.run_seeds

    def settings(self) -> dict[str, Any]:
        parts = {"solver": self.solver, "config": self.config, "objective": self.objective}
        described = {name: {"name": type(part).__name__, **vars(part)} for name, part in parts.items()}
        noise = {"action_noise": self.action_noise} if self.action_noise else {}
        identity = {"name": type(self).__name__, "model": self.model.fingerprint(), "seed": self.seed}
        return plain(identity | noise | described)

    def set_env(self, env: Any) -> None:
        self._vectors = ActionVectors.of(env.single_action_space)
        if not self._vectors.fit(self.model.spec):
            raise ValueError(f"The model was trained on other actions than this env's, {env.single_action_space}.")
        self.env = env
        self._low = torch.tensor(self._vectors.low, dtype=torch.float32, device=self.model.device)
        self._high = torch.tensor(self._vectors.high, dtype=torch.float32, device=self.model.device)

    def reset(self, seeds: np.ndarray) -> None:
        spec = self.model.spec
        zeros = partial(torch.zeros, device=self.model.device)
        self._seeds = seeds
        self._step = 0
        self._goal: Tensor | None = None
        self._latents: list[Tensor] = []  # of the last `history` frames
        self._blocks = zeros(len(seeds), 0, spec.block_size)  # those carried out from these frames
        self._plan = zeros(len(seeds), self.config.horizon * spec.frameskip, spec.action_size)

    def get_action(self, info: Info) -> np.ndarray:
        step_in_block = self._step % self.model.spec.frameskip
        if step_in_block == 0:
            self._actions = self._next_block(info)
        self._step += 1
        return self._actions[:, step_in_block].copy()

    @torch.no_grad()
    def _next_block(self, info: Info) -> np.ndarray:
        """The actions, (envs, frameskip, ...), up to the model's next frame. Only these leave the device."""
        model = self.model
        frameskip = model.spec.frameskip
        if self._step == 0:
            model.spec.require_fit(info, "this World")
            self._goal = encode_arrays(model, self._goal_observation(info)) if model.spec.has_goal else None

        live = np.flatnonzero(~(info["terminated"] | info["truncated"]))
        if len(live):
            self._observe(info, live)
        is_due = self._step % (frameskip * self.config.receding_horizon) == 0 or not model.predicts
        if len(live) and is_due:
            with fast_math(model.device):  # entered once, so that the weights are cast once
                self._plan[live] = in_chunks(
                    lambda rows: self._solve(live[rows]), len(live), self._chunks.episodes, self._chunks.padded
                )

        block = self._explored(self._plan[:, :frameskip])
        self._plan = F.pad(self._plan[:, frameskip:], (0, 0, 0, frameskip))
        self._blocks = torch.cat([self._blocks, block.flatten(1)[:, None]], 1)[:, -model.history :]
        return self._vectors.to_env(block.cpu().numpy())

    def _goal_observation(self, info: Info) -> dict[str, Any]:
        """What the model would read at the goal."""
        env = self.env
        if getattr(env, "goal", None) is None:
            raise ValueError("The model plans towards goals, and this env has none.")
        vectors = {**env.describe(env.goal), **env.observe(env.goal, env.factors), "sim_state": env.goal}
        images = {image: info[goal] for image, goal in env.goal_images.items() if goal in info}
        for image in self.model.spec.images:
            if image not in images and image not in vectors:
                raise ValueError(f"The model reads {image!r}, and this World shows no goal in it.")
        return {**info, **vectors, **images}

    def _observe(self, info: Info, live: np.ndarray) -> None:
        observed = encode_arrays(self.model, {key: info[key][live] for key in self.model.spec.keys})
        latents = observed.new_zeros(len(self._seeds), observed.shape[1])
        latents[live] = observed
        self._latents = [*self._latents, latents][-self.model.history :]

    def _explored(self, block: Tensor) -> Tensor:
        if not self.action_noise:
            return block
        rng = Streams(self._seeds, f"explore/{self.seed}/{self._step}")
        if self.model.spec.discrete:
            scores = draw(rng, "uniform", block.shape[1:], block.device).to(block) * self._high
            random = most_likely(scores.unflatten(-1, (self._vectors.groups, -1))).flatten(-2)
            explores = draw(rng, "uniform", (block.shape[1], 1), block.device) < self.action_noise
            return torch.where(explores, random, block)
        half_range = ((self._high - self._low) / 2).nan_to_num(posinf=1.0)
        noise = draw(rng, "normal", block.shape[1:], block.device).to(block)
        return (block + self.action_noise * half_range * noise).clamp(self._low, self._high)

    def _solve(self, envs: np.ndarray) -> Tensor:
        """A plan, (envs, env steps, action size), for each of these envs."""
        model = self.model
        rows = torch.as_tensor(envs, device=model.device)
        latents = torch.stack([latent[rows] for latent in self._latents], 1)
        goal = None if self._goal is None else self._goal[rows]
        guess = self._plan[rows] if self.config.warm_start else torch.zeros_like(self._plan[rows])
        first_block = self._blocks.shape[1] - (latents.shape[1] - 1)
        state = model.begin(latents, self._blocks[rows, first_block:])
        proposals = self._proposals(state if model.proposes_from_state else latents[:, -1], goal)
        if not self.searches:
            assert proposals is not None
            return proposals[:, 0]

        cost = partial(self._costs, state, goal)
        if proposals is not None:
            starts = torch.cat([guess[:, None].clamp(self._low, self._high), proposals], 1)
            guess = best_plan(starts, cost(starts))
        rng = Streams(self._seeds[envs], f"plan/{self.seed}/{self._step}")
        groups = self._vectors.groups
        if groups == 1:
            return self.solver.solve(cost, guess, self._low, self._high, rng)
        # To the solver, each of an action's discrete choices is a step of its own.
        high = self._high.view(groups, -1).repeat(guess.shape[1], 1)
        return self.solver.solve(cost, guess.view(-1, *high.shape), torch.zeros_like(high), high, rng).view_as(guess)

    def _proposals(self, latent: Tensor, goal: Tensor | None) -> Tensor | None:
        """The model's own plans, cut or padded to the horizon."""
        is_wanted = self.config.propose or not self.searches
        plans = self.model.propose(latent, goal) if is_wanted and goal is not None else None
        if plans is None:
            return None
        missing_steps = self._plan.shape[1] - plans.shape[2]
        return F.pad(plans, (0, 0, 0, missing_steps)).clamp(self._low, self._high)

    def _costs(self, state: Tensor, goal: Tensor | None, plans: Tensor) -> Tensor:
        """(envs, samples, env steps, action size) -> (envs, samples), in as many calls as memory asks for."""

        def score(some: Tensor) -> Tensor:
            samples = some.shape[1]
            blocks = some.reshape(-1, self.config.horizon, self.model.spec.block_size)
            states = state.repeat_interleave(samples, 0)
            goals = None if goal is None else goal.repeat_interleave(samples, 0)
            return self.objective(self.model, states, blocks, goals).float().view(-1, samples)

        chunks = plans.split(max(self._chunks.rows // len(plans), 1), dim=1)
        if len(chunks) > 1 and plans.requires_grad:
            # Each chunk's activations are computed again for its gradient, so that only one chunk's are held.
            return torch.cat([checkpoint(score, some, use_reentrant=False) for some in chunks], 1)
        return torch.cat([score(some) for some in chunks], 1)
