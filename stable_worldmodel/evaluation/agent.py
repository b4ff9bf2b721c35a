"""What is being evaluated: a world model with its planner, or a plain policy."""

import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from stable_worldmodel._internal.records import to_json
from stable_worldmodel.data.identity import TrainedOn
from stable_worldmodel.data.seen import Seen
from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.evaluation.results import AgentInfo
from stable_worldmodel.models import WorldModel, load_model
from stable_worldmodel.models.running import choose_device, fast_math, frames_at_once, has_fast_bf16, in_chunks
from stable_worldmodel.planning import WorldModelPolicy
from stable_worldmodel.policy import as_policy
from stable_worldmodel.shifts import ShiftSpec, select_entries


class Agent:
    """Args:
        given: a model folder, a WorldModel, a policy, or a function from info to actions.
        actions: the action statistics of a model folder that holds none; see `load_model`.

    Attributes:
        model: None for a plain policy.
        world: where its training data was collected, if that is known.
    """

    def __init__(self, given: Any, plan: Mapping[str, Any] | None, device: str, actions: Any = None) -> None:
        name = None
        if isinstance(given, str | Path):
            folder = Path(given).expanduser().resolve()
            name = folder.parent.name if folder.name == "model" else folder.name
            given = load_model(given, choose_device(device), actions=actions)
        elif isinstance(given, WorldModel) and device.casefold() not in ("auto", given.device.type, str(given.device)):
            given = copy.deepcopy(given).to(choose_device(device))
        if plan and not isinstance(given, WorldModel):
            raise ValueError("`plan` sets up a world model's planner, but a policy was given.")
        if plan and plan.keys() & {"model", "device"}:
            raise ValueError("`plan` holds planner settings; `model` and `device` are arguments of their own.")
        self.policy = WorldModelPolicy(given, **plan or {}) if isinstance(given, WorldModel) else as_policy(given)
        self.model = self.policy.model if isinstance(self.policy, WorldModelPolicy) else None

        card = self.model.card if self.model else None
        self.name = name or (card.model if card else self.policy.settings()["name"]).rpartition(".")[2]
        self.world: WorldSettings | None = card.world if card else None
        self.seen: Seen = (card.seen if card else None) or Seen()
        self.trained_on: TrainedOn = card.trained_on if card else TrainedOn()
        self.frameskip = self.model.spec.frameskip if self.model else 1

    @property
    def reads(self) -> list[str] | None:
        """The entries of the observation that it reads; a plain policy does not say."""
        return self.model.spec.keys if self.model else None

    @property
    def predicts_states(self) -> bool:
        return self.model is not None and self.model.predicts and bool(self.model.card.probed)

    def can_act(self, env: BatchEnv) -> bool:
        """False where there is neither a goal nor a reward for it to plan for and to be scored by."""
        if self.model is None:
            return env.has_success or env.has_reward
        return self.model.spec.has_goal or (self.model.predicts_reward and env.has_reward)

    def image_shape(self, otherwise: Any) -> Any:
        """Of the frames that a World must draw for it."""
        if self.model is None:
            return otherwise
        drawn = [shape for key, shape in self.model.spec.images.items() if key.partition(".")[0] == "pixels"]
        if not drawn:
            return None
        return (self.world and self.world.image_shape) or tuple(drawn[0][:2])

    def info(self) -> AgentInfo:
        if self.model is None:
            return AgentInfo(self.name, self.policy.settings())
        card = self.model.card
        return AgentInfo(
            name=self.name,
            policy=self.policy.settings(),
            model=card.model,
            training=card.training and to_json(card.training),
            cost=card.cost and to_json(card.cost),
            health=card.health and to_json(card.health),
            reads=self.reads,
            frameskip=self.frameskip,
            looks=self.seen.looks,
            device=self.model.device.type,
            bf16=has_fast_bf16(self.model.device),
        )

    def aimed(
        self, shifts: Sequence[ShiftSpec], observed: Mapping[str, gym.Space], goal_keys: Collection[str] | None
    ) -> list[ShiftSpec]:
        """The shifts as they are applied: those of the observation go to what it reads, one for each entry."""
        aimed = []
        for shift in shifts:
            if shift.target != "observation":
                aimed.append(shift)
            elif self.model is None:
                aimed.append(self._with_own_actor(shift) if shift.shift_class.needs_actor else shift)
            else:
                keys = select_entries(shift, observed, defaults=self.reads, goal_keys=goal_keys)
                aimed += [_for_entry(shift, self.model, key, observed[key]) for key in keys]
        return aimed

    def _with_own_actor(self, shift: ShiftSpec) -> ShiftSpec:
        actor = getattr(self.policy, "actor", None)
        if actor is None:
            raise ValueError(f"the {shift.mode} shift needs a world model, or a policy with an `actor`.")
        return shift.with_params(actor=actor)


def _for_entry(shift: ShiftSpec, model: WorldModel, key: str, space: gym.Space) -> ShiftSpec:
    kind = shift.shift_class
    params: dict[str, Any] = {"keys": [key]}
    if kind.std_parameter and shift.params.get(kind.std_parameter) is None:
        params[kind.std_parameter] = model.card.scales.get(key)
    if kind.needs_actor:
        if key not in model.spec.keys:
            raise ValueError(f"the model does not read {key!r}, so there is nothing to attack.")
        params["actor"] = _Encoder(model, key, space.shape or ())
    return shift.with_params(**params)


class _Encoder:
    """A model's encoder as a function of one flattened entry, for a shift to attack. Other entries read zero."""

    def __init__(self, model: WorldModel, key: str, shape: Sequence[int]) -> None:
        self.model = model
        self.key = key
        self.device = model.device
        self.shapes: dict[str, Sequence[int]] = {name: (size,) for name, size in model.spec.vectors.items()}
        self.shapes |= model.spec.images
        if key in model.spec.images:
            self.shapes[key] = shape  # the model resizes it

    def __call__(self, flat: torch.Tensor) -> torch.Tensor:
        def encode(rows: np.ndarray) -> torch.Tensor:
            observation = {key: flat.new_zeros(len(rows), *shape) for key, shape in self.shapes.items()}
            observation[self.key] = flat[rows].view(-1, *self.shapes[self.key])
            return self.model.encode(self.model.resized(observation))

        with fast_math(self.device):
            return in_chunks(encode, len(flat), frames_at_once(self.model))
