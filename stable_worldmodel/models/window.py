"""The base of models that predict from a window of past frames."""

import torch
from torch import Tensor

from stable_worldmodel.models.base import WorldModel


class WindowModel(WorldModel):
    """Predicts from the last `history` frames, or from fewer early in an episode.

    A state is the latest latent, then a (latent, action) pair for each earlier frame, oldest first.
    """

    def following(self, latents: Tensor, actions: Tensor, last: bool = False) -> Tensor:
        """(batch, frames, latent), (batch, frames, block size) -> each frame's successor, or the last's alone."""
        raise NotImplementedError

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        forgotten = max(latents.shape[1] - self.history, 0)
        earlier = torch.cat([latents[:, forgotten:-1], actions[:, forgotten:]], -1)
        return torch.cat([latents[:, -1], earlier.flatten(1)], -1)

    def window(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The latents and actions that `begin` made the state of."""
        size = self.latent_size
        pair_size = size + self.spec.block_size
        pairs = (state.shape[1] - size) // pair_size
        earlier = state[:, size:].unflatten(1, (pairs, pair_size))
        latents = torch.cat([earlier[..., :size], state[:, None, :size]], 1)
        return latents, earlier[..., size:]

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        latents, actions = self.window(state)
        actions = torch.cat([actions, action[:, None]], 1)
        following = self.following(latents, actions, last=True).float()
        return self.begin(torch.cat([latents, following], 1), actions)
