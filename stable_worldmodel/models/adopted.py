"""Any network with `encode` and `predict`, behind the interface of a WorldModel. `swm.adopt` makes these."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.blueprints import build_network
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch

Memory = Literal["none", "own", "latents", "latents and actions"]
"""What the network's `predict` takes:

- `none`: a latent and an action block.
- `own`: the state that its `begin` makes, and an action block.
- `latents`: the last `history` latents, (batch, history, ...), and an action block.
- `latents and actions`: those, and the action block that follows each, (batch, history, block size).
"""


@dataclass(frozen=True)
class AwaitingEnv:
    """A network that was adopted with neither data nor an env, so that nothing says yet what it reads and how it acts.

    An evaluator completes it, as `in_env(env=..., env_kwargs=...)`.
    """

    in_env: Callable[..., Any]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"This adopted network has no `{name}` until its env is known. Pass `data` or `env` to `adopt`, "
            "or give it to an OODEvaluator that has an env."
        )


class Adopted(WorldModel):
    """Latents of any shape, such as (tokens, width), are flat outside and have their own shape for the network.

    A state is the flat latent, followed by what the network remembers.

    Args:
        blueprint: how to build the network again; None if no way was found.
        latent_shape: of one latent.
        memory_shape: of one state of the network's own `begin`.
        instance: the network itself, in place of one built from the blueprint.
    """

    def __init__(
        self,
        spec: Spec,
        blueprint: dict[str, Any] | None,
        latent_shape: list[int],
        history: int = 1,
        memory: Memory = "none",
        memory_shape: list[int] | None = None,
        instance: Any = None,
    ) -> None:
        super().__init__(spec)
        if instance is None and blueprint is None:
            raise ValueError(
                "its adopted network cannot be built from the card alone. Make one and pass it, as in "
                "load_model(folder, network=net), or give `adopt` the `arguments` of its constructor."
            )
        self.network: Any = build_network(blueprint or {}) if instance is None else instance
        self.latent_shape = tuple(latent_shape)
        self.latent_size = math.prod(latent_shape)
        self.history = history
        self.memory = memory
        self.memory_shape = tuple(memory_shape or ())
        self.tokens_per_step = history * math.prod(latent_shape[:-1])

    def _shaped(self, latents: Tensor) -> Tensor:
        """The latent at the start of each row, as the network made it."""
        return latents[..., : self.latent_size].unflatten(-1, self.latent_shape)

    def encode(self, observation: Batch) -> Tensor:
        return self.network.encode(observation).flatten(1).float()

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        if self.memory == "none":
            return latents[:, -1]
        if self.memory == "own":
            return self._with_latent(self.network.begin(self._shaped(latents), actions))
        # Before an episode has `history` frames, its first one stands still.
        missing = max(self.history - latents.shape[1], 0)
        latents = torch.cat([latents[:, :1].expand(-1, missing, -1), latents], dim=1)[:, -self.history :]
        actions = F.pad(actions, (0, 0, missing, 0))[:, 1 - self.history :]
        return self._window_state(latents, actions)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        latent = state[:, : self.latent_size]
        memory = state[:, self.latent_size :]
        if self.memory == "none":
            return self._flat_latent(self.network.predict(self._shaped(latent), action))
        if self.memory == "own":
            return self._with_latent(self.network.predict(memory.unflatten(1, self.memory_shape), action))

        earlier = self.history - 1
        earlier_latents, earlier_actions = memory.split([earlier * self.latent_size, earlier * action.shape[1]], dim=1)
        latents = torch.cat([earlier_latents, latent], dim=1).unflatten(1, (self.history, -1))
        actions = torch.cat([earlier_actions, action], dim=1).unflatten(1, (self.history, -1))
        given = actions if self.memory == "latents and actions" else action
        following = self._flat_latent(self.network.predict(self._shaped(latents), given))
        return self._window_state(torch.cat([latents[:, 1:], following[:, None]], dim=1), actions[:, 1:])

    def _window_state(self, latents: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([latents[:, -1], latents[:, :-1].flatten(1), actions.flatten(1)], dim=1)

    def _flat_latent(self, output: Tensor) -> Tensor:
        """From a latent, or from one for each frame of a window."""
        if output.shape[1:] == (self.history, *self.latent_shape):
            output = output[:, -1]
        if output.shape[1:] != self.latent_shape:
            raise ValueError(f"it gives {tuple(output.shape[1:])} for each row, where a latent is {self.latent_shape}")
        return output.flatten(1).float()

    def _with_latent(self, own_state: Tensor) -> Tensor:
        """The network's state is a window of latents, or else begins with the latent, as a WorldModel's does."""
        flat = own_state.flatten(1).float()
        is_window = own_state.shape[2:] == self.latent_shape
        latent = flat[:, -self.latent_size :] if is_window else flat[:, : self.latent_size]
        return torch.cat([latent, flat], dim=1)

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        if not hasattr(self.network, "distance"):
            return super().distance(latent, goal)
        return self.network.distance(self._shaped(latent), self._shaped(goal))

    @property
    def predicts_reward(self) -> bool:
        return self.spec.has_reward and hasattr(self.network, "outcome")

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if not self.predicts_reward:
            return super().outcome(state, action, following)
        return self.network.outcome(self._shaped(state), action, self._shaped(following))
