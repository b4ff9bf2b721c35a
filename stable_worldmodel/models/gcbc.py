"""Goal-conditioned behaviour cloning (arXiv 1912.06088): the floor that a model-free policy sets."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel.models.base import Batch, Losses, Spec, Stage, WorldModel
from stable_worldmodel.models.layers import Encoder, mlp


class GCBC(WorldModel):
    """Maps an observation and a goal, up to `reach` blocks later in its episode, to the next action block."""

    predicts = False

    def __init__(
        self, spec: Spec, latent_size: int = 64, hidden: int = 256, channels: int = 32, reach: int = 5
    ) -> None:
        super().__init__(spec)
        self.latent_size, self.reach = latent_size, reach
        self.encoder = Encoder(spec, latent_size, width=channels)
        self.actor = mlp(2 * latent_size, hidden, hidden, spec.block_size)

    def encode(self, observation: Batch) -> Tensor:
        return self.encoder(self, observation)

    def propose(self, latent: Tensor, goal: Tensor) -> Tensor:
        block = self.action_normalizer.inverse(self.actor(torch.cat([latent, goal], -1)))
        return block.view(len(latent), 1, self.spec.frameskip, -1)

    def loss(self, batch: Batch) -> Losses:
        rows = torch.arange(len(batch["action"]), device=self.device)[:, None]
        frames = torch.cat([0 * rows, 1 + rows % self.reach], 1)
        latents = self.encode_clips({key: batch[key][rows, frames] for key in self.spec.keys})
        return {
            "action": F.mse_loss(self.actor(latents.flatten(1)).float(), self.action_normalizer(batch["action"][:, 0]))
        }

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, [self], frames=self.reach + 1)]
