"""What is being evaluated: a world model with its planner, or a plain policy."""

import base64
import copy
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stable_worldmodel.envs.base import BatchEnv, Simulator
from stable_worldmodel.evaluation.suite import Scenario, Suite
from stable_worldmodel.models import WorldModel, load_model
from stable_worldmodel.models.running import (
    choose_device,
    fast_math,
    frames_at_once,
    has_fast_bf16,
    in_chunks,
)
from stable_worldmodel.planning import WorldModelPolicy
from stable_worldmodel.policy import as_policy
from stable_worldmodel.shifts import MODES
from stable_worldmodel.world import World
from stable_worldmodel.world.replay import require_same_picture


class Subject:
    """Attributes: `model` is None for a plain policy, and `record` is then empty."""

    def __init__(self, given: Any, plan: Mapping[str, Any] | None, device: str) -> None:
        self.name = Path(given).resolve().name if isinstance(given, str | Path) else None
        if isinstance(given, str | Path):
            self.name = Path(given).resolve().parent.name if self.name == "model" else self.name
            given = load_model(given, choose_device(device))
        elif isinstance(given, WorldModel) and str(device).casefold() not in (
            "auto",
            given.device.type,
            str(given.device),
        ):
            given = copy.deepcopy(given).to(choose_device(device))
        if plan and not isinstance(given, WorldModel):
            raise ValueError("`plan` sets up a world model's planner, but a policy was given.")
        if plan and "model" in plan:
            raise ValueError("`plan` holds planner settings; `model` is not one.")
        self.policy = WorldModelPolicy(given, **plan or {}) if isinstance(given, WorldModel) else as_policy(given)
        self.model = self.policy.model if isinstance(self.policy, WorldModelPolicy) else None
        self.record = self.model.record if self.model else {}
        self.name = self.name or self.record.get("model") or self.policy.settings()["name"].rpartition(".")[2]

    @property
    def reads_pixels(self) -> bool:
        return bool(self.model.spec.image) if self.model else self.policy.reads_pixels

    @property
    def acts(self) -> bool:
        """False for a model with neither a goal nor a reward to plan for."""
        model = self.model
        return (
            model is None
            or model.spec.has_goal
            or (model.spec.has_reward and type(model).outcome is not WorldModel.outcome)
        )

    @property
    def scale(self) -> float:
        """The typical standard deviation of the vectors that it reads."""
        stds = [
            std
            for key in (self.model.spec.vectors if self.model else ())
            for std in np.ravel(self.record.get("scales", {}).get(key, ()))
        ]
        return float(np.median([std for std in stds if std > 0] or [1.0]))

    def describe(self) -> dict[str, Any]:
        about: dict[str, Any] = {"name": self.name, "policy": self.policy.settings()}
        if self.model:
            about |= {key: self.record.get(key) for key in ("model", "training", "cost", "health")}
            about |= {
                "reads": self.model.spec.keys,
                "frameskip": self.model.spec.frameskip,
                "looks": self.record.get("seen", {}).get("looks"),
            }
            about |= {"device": self.model.device.type, "bf16": has_fast_bf16(self.model.device)}
        return about

    def image_shape(self, otherwise: Any) -> Any:
        """Of the pixels that a World must draw for it. A plain policy does not say."""
        if self.model is None:
            return otherwise
        return self.model.spec.image_shape[:2] if self.model.spec.image == "pixels" else None

    def require_fit(self, suite: Suite, world: World | None, data: Any) -> None:
        """Raise unless the suite can score it: in `world`, or without one on the clips of `data`."""
        model, scored = self.model, self.model and self.model.predicts and self.record.get("probed")
        if model and suite.goal_offset < model.spec.frameskip:
            raise ValueError(
                f"{suite.source}: goal_offset is shorter than one step of the model, {model.spec.frameskip}."
            )
        if world is not None:
            trained_in = self.record.get("world", {}).get("env_name", world.env_name)
            if trained_in != world.env_name:
                raise ValueError(f"The model was trained in {trained_in}, not in {world.env_name}.")
            self._check_renderer(world.envs)
        elif not scored:
            raise ValueError(
                f"{data} holds no simulator state, so it takes a world model trained with a `state` column."
            )
        if not (self.acts or scored):
            raise ValueError("The model has no goal or reward to plan for, and no state to be scored against.")

    def _check_renderer(self, env: BatchEnv) -> None:
        """The env must draw a training frame as it was drawn then."""
        reference = self.record.get("reference")
        if reference and self.model and isinstance(env, Simulator):
            frame = np.frombuffer(zlib.decompress(base64.b64decode(reference["frame"])), np.uint8)
            leaves = env.variation_space.leaves
            factors = {key: np.array([value], leaves[key].dtype) for key, value in reference["factors"].items()}
            frames = frame.reshape(1, *self.model.spec.image_shape)
            require_same_picture(env, np.array([reference["state"]]), factors, frames, "the model's training data")

    def shifts(self, scenario: Scenario, observed: Sequence[str]) -> list[dict[str, Any]]:
        """The scenario's shifts, aimed at what the model reads and sized by what it was trained on."""
        result = []
        for shift in scenario.shifts:
            params, mode = shift["params"], shift["mode"]
            if shift["target"] != "observation":
                result.append(shift)
            elif self.model is None:
                if mode == "adversarial":
                    params = params | {"actor": getattr(self.policy, "actor", None)}
                    if params["actor"] is None:
                        raise ValueError("an adversarial shift needs a world model, or a policy with an `actor`.")
                result.append(shift | {"params": params})
            else:
                keys = params.get("keys") or [
                    key for key in self.model.spec.keys if key in observed and "goal" not in key
                ]
                if not params.get("keys") and (MODES["observation"][mode].images_only or mode == "adversarial"):
                    keys = keys[:1]
                if not keys:
                    raise ValueError(
                        f"the model reads {self.model.spec.keys}, none of which is an observation to shift."
                    )
                result += [shift | {"params": self._completed(mode, params, key)} for key in np.ravel(keys).tolist()]
        return result

    def _completed(self, mode: str, params: dict[str, Any], key: str) -> dict[str, Any]:
        params = params | {"keys": [key]}
        if mode == "relative" and params.get("ref_std") is None:
            params["ref_std"] = self.record.get("scales", {}).get(key)
        if mode == "adversarial":
            assert self.model is not None
            if key not in self.model.spec.keys:
                raise ValueError(f"the model does not read {key!r}, so there is nothing to attack.")
            params["actor"] = _Encoder(self.model, key)
        return params


class _Encoder:
    """A model's encoder as a function of one flattened entry, for the adversarial shift. Others read zero."""

    def __init__(self, model: WorldModel, key: str) -> None:
        self.model, self.key, self.device = model, key, model.device

    def __call__(self, flat: torch.Tensor) -> torch.Tensor:
        spec = self.model.spec
        shapes: dict[Any, Any] = {
            **{key: (size,) for key, size in spec.vectors.items()},
            spec.image: tuple(spec.image_shape),
        }

        def encode(rows: np.ndarray) -> torch.Tensor:
            observation = {key: flat.new_zeros(len(rows), *shapes[key]) for key in spec.keys}
            return self.model.encode(observation | {self.key: flat[rows].view(-1, *shapes[self.key])})

        with fast_math(self.device):
            return in_chunks(encode, len(flat), frames_at_once(self.model))
