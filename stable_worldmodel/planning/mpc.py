"""Model-predictive control: plan, act for a while, look, and plan again."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.models import WorldModel, load_model
from stable_worldmodel.models.running import encode_arrays, fast_math, in_chunks
from stable_worldmodel.planning import gradient, sampling
from stable_worldmodel.planning.objectives import GoalObjective, RewardObjective
from stable_worldmodel.policy import BasePolicy, Info

SOLVERS: dict[str, type[sampling.Solver]] = {
    "cem": sampling.CEMSolver,
    "icem": sampling.ICEMSolver,
    "mppi": sampling.MPPISolver,
    "predictive_sampling": sampling.PredictiveSamplingSolver,
    "categorical_cem": sampling.CategoricalCEMSolver,
    "gradient": gradient.GradientSolver,
    "lagrangian": gradient.LagrangianSolver,
}
_QUICK = {
    "num_samples": 128,
    "n_steps": 4,
    "topk": 16,
    "noise_beta": 1.0,
    "n_elite_keep": 1,
    "return_mean": False,
}
"""CEM for a model whose `plan` says nothing else."""

Objective = Callable[[WorldModel, Tensor, Tensor, Tensor | None], Tensor]


@dataclass(frozen=True)
class PlanConfig:
    """Lengths are in action blocks.

    Attributes:
        horizon: how far a plan reaches.
        receding_horizon: how much of it is carried out before the next.
        history_len: the model's own; if given, it must match.
        action_block: env steps per block, the model's frameskip; if given, it must match.
        warm_start: start each plan from what is left of the last.
        propose: also start from the model's own proposals, if it makes any.
    """

    horizon: int = 5
    receding_horizon: int = 1
    history_len: int | None = None
    action_block: int | None = None
    warm_start: bool = True
    propose: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", checks.whole("horizon", self.horizon, 1, 1000))
        object.__setattr__(
            self, "receding_horizon", checks.whole("receding_horizon", self.receding_horizon, 1, self.horizon)
        )


class WorldModelPolicy(BasePolicy):
    """Plans towards the env's goal, or for reward in an env without one.

    Whatever is not given as an object is built from flat settings: the model's `plan`, overruled by `settings`.
    Those are `solver` (a name) and any field of that solver, of PlanConfig and of the objective.
    """

    portable = True

    def __init__(
        self,
        model: WorldModel | str | Path,
        solver: sampling.Solver | str | None = None,
        config: PlanConfig | None = None,
        objective: Objective | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        self.model = model = model.eval() if isinstance(model, WorldModel) else load_model(model)
        if not isinstance(config, PlanConfig | None) or not (objective is None or callable(objective)):
            raise ValueError("`config` and `objective` take objects. Give their fields directly, as in {horizon: 3}.")
        spec, usual = model.spec, _QUICK | model.record.get("plan", model.plan)
        usual = usual if spec.has_goal else {"horizon": 10} | usual
        own = "categorical_cem" if spec.discrete else usual.get("solver", "cem")
        kind = (
            type(solver)
            if isinstance(solver, sampling.Solver)
            else SOLVERS[checks.choose("solver", solver or own, SOLVERS)]
        )
        if issubclass(kind, sampling.CategoricalCEMSolver) != spec.discrete:
            raise ValueError("categorical_cem plans discrete actions, and the other solvers continuous ones.")
        aim = GoalObjective if spec.has_goal else RewardObjective
        parts: dict[Any, Any] = {
            kind: solver if isinstance(solver, sampling.Solver) else None,
            PlanConfig: config,
            aim: objective,
        }
        names = {part: [field.name for field in fields(part)] for part, given in parts.items() if given is None}
        settings = checks.entries("planner setting", settings, [name for own in names.values() for name in own])
        for part, wanted in names.items():
            # Settings tuned for one solver would misconfigure another.
            defaults = usual if part is not kind or kind is SOLVERS[own] else {}
            parts[part] = checks.call(
                "planner setting", part, {k: v for k, v in (defaults | settings).items() if k in wanted}
            )
        self.solver, self.config, self.objective = parts.values()
        self.seed, self.reads_pixels = checks.whole("seed", seed), "pixels" in spec.keys
        self.looks_every, self.trained_on = spec.frameskip, model.record.get("seen", {}).get("run_seeds", ())
        # Small models need many rows at once to keep the cores busy. A large one would only waste them on padding.
        rows, work = (1600, 4e8) if model.device.type == "cpu" else (32_000, 4e10)
        rows = min(rows, int(work // (1 + sum(weights.numel() for weights in model.parameters()))))
        self._at_once = max(1, rows // self.solver.num_samples)

        for name, value in (("history_len", model.history), ("action_block", spec.frameskip)):
            if getattr(self.config, name) not in (None, value):
                raise ValueError(f"The model was trained with {name}={value}, not {getattr(self.config, name)}.")
        if getattr(self.objective, "cost", None) == "temporal" and "temporal" not in model.heads:
            raise ValueError("The temporal cost needs a model trained with heads=[temporal].")
        if not model.predicts and not spec.has_goal:
            raise ValueError(f"{type(model).__name__} is a goal-conditioned policy, and its env has no goals.")

    def settings(self) -> dict[str, Any]:
        parts = {"solver": self.solver, "config": self.config, "objective": self.objective}
        described = {name: {"name": type(part).__name__, **vars(part)} for name, part in parts.items()}
        return plain({"name": type(self).__name__, "model": self.model.fingerprint(), "seed": self.seed, **described})

    def set_env(self, env: Any) -> None:
        self.env, space, spec = env, env.single_action_space, self.model.spec
        if isinstance(space, gym.spaces.Discrete):
            low, high = np.zeros(space.start + space.n), np.arange(space.start + space.n) >= space.start
        else:
            low, high = np.ravel(getattr(space, "low", ())), np.ravel(getattr(space, "high", ()))
        if len(low) != spec.action_size or spec.discrete != isinstance(space, gym.spaces.Discrete):
            raise ValueError(f"The model was trained on other actions than this env's, {space}.")
        self._low, self._high = (
            torch.tensor(end, dtype=torch.float32, device=self.model.device) for end in (low, high)
        )

    def reset(self, seeds: np.ndarray) -> None:
        spec, device = self.model.spec, self.model.device
        self._seeds, self._t = seeds, 0
        self._goal: Tensor | None = None
        self._latents: list[Tensor] = []
        self._blocks = torch.zeros(len(seeds), 0, spec.block_size, device=device)
        self._plan = torch.zeros(len(seeds), self.config.horizon * spec.frameskip, spec.action_size, device=device)

    @torch.no_grad()
    def get_action(self, info: Info) -> np.ndarray:
        model, skip = self.model, self.model.spec.frameskip
        if self._t % skip == 0:
            live = np.flatnonzero(~(info["terminated"] | info["truncated"]))
            if self._t == 0:
                self._check(info)
                self._goal = encode_arrays(model, self._goal_view(info)) if model.spec.has_goal else None
            if len(live):
                self._look(info, live)
                if self._t % (skip * self.config.receding_horizon) == 0 or not model.predicts:
                    with fast_math(model.device):  # one block, so that the weights are cast once
                        self._plan[live] = in_chunks(lambda rows: self._solve(live[rows]), len(live), self._at_once)
            self._blocks = torch.cat([self._blocks, self._plan[:, None, :skip].flatten(2)], 1)[:, -model.history :]
        self._t += 1
        action, self._plan = self._plan[:, 0], F.pad(self._plan[:, 1:], (0, 0, 0, 1))
        chosen = (action + self._high).argmax(-1) if model.spec.discrete else action.clamp(self._low, self._high)
        return chosen.cpu().numpy().reshape(len(action), *self.env.single_action_space.shape)

    def _check(self, info: Info) -> None:
        spec = self.model.spec
        spec.require_fit(info, "this World")
        if spec.has_goal and getattr(self.env, "goal", None) is None:
            raise ValueError("The model plans towards goals, and this env has none.")

    def _goal_view(self, info: Info) -> dict[str, Any]:
        """What the model would read at the goal."""
        env = self.env
        there = {**env.describe(env.goal), **env.observe(env.goal, env.factors), "sim_state": env.goal}
        return {**info, **there, "pixels": info.get("goal")}

    def _look(self, info: Info, live: np.ndarray) -> None:
        seen = encode_arrays(self.model, {key: info[key][live] for key in self.model.spec.keys})
        latents = seen.new_zeros(len(self._seeds), seen.shape[1])
        latents[live] = seen
        self._latents = [*self._latents, latents][-self.model.history :]

    def _solve(self, envs: np.ndarray) -> Tensor:
        model, config, low, high = self.model, self.config, self._low, self._high
        latents = torch.stack([latent[envs] for latent in self._latents], 1)
        goal = None if self._goal is None else self._goal[envs]
        guess = self._plan[envs] * config.warm_start
        state = model.begin(latents, self._blocks[envs, self._blocks.shape[1] - latents.shape[1] + 1 :])

        def cost(plans: Tensor) -> Tensor:
            samples = plans.shape[1]
            blocks = plans.reshape(-1, config.horizon, model.spec.block_size)
            goals = None if goal is None else goal.repeat_interleave(samples, 0)
            return self.objective(model, state.repeat_interleave(samples, 0), blocks, goals).float().view(-1, samples)

        proposes = goal is not None and (config.propose or not model.predicts)
        if proposes and (proposed := model.propose(latents[:, -1], goal)) is not None:  # type: ignore[arg-type]
            proposed = F.pad(proposed, (0, 0, 0, guess.shape[1] - proposed.shape[2]))
            if not model.predicts:
                return proposed[:, 0].clamp(low, high)
            starts = torch.cat([guess[:, None], proposed], 1).clamp(low, high)
            guess = sampling.best_of(starts, cost(starts), 1)[0][:, 0]
        return self.solver.solve(cost, guess, low, high, Streams(self._seeds[envs], f"plan/{self.seed}/{self._t}"))
