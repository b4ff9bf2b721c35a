"""Goal-conditioned behaviour cloning (arXiv 1912.06088): the floor that a model-free policy sets."""

import torch
from torch import Tensor

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models.arguments import Frames, Width
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.encoder import Encoder
from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch, Losses, Stage


class GCBC(WorldModel):
    """Maps an observation and a goal, up to `reach` blocks later in its episode, to the next action block."""

    predicts = False

    @typed
    def __init__(
        self, spec: Spec, latent_size: Width = 64, hidden: Width = 256, channels: Width = 32, reach: Frames = 5
    ) -> None:
        super().__init__(spec)
        self.latent_size = latent_size
        self.hidden = hidden
        self.reach = reach
        self.encoder = Encoder(spec, latent_size, width=channels)
        self.actor = mlp(2 * latent_size, hidden, hidden, spec.block_size)

    def encode(self, observation: Batch) -> Tensor:
        return self.encoder(self, observation)

    def propose(self, latent: Tensor, goal: Tensor) -> Tensor:
        block = self.action_normalizer.inverse(self.actor(torch.cat([latent, goal], -1)))
        return block.view(len(latent), 1, self.spec.frameskip, -1)

    def cloning_errors(self, latent: Tensor, goal: Tensor, action: Tensor) -> Tensor:
        """The actor's mean squared error for each row."""
        guess = self.actor(torch.cat([latent, goal], -1)).float()
        return (guess - self.action_normalizer(action)).square().mean(-1)

    def loss(self, batch: Batch) -> Losses:
        clips = torch.arange(len(batch["action"]), device=self.device)[:, None]
        start_and_goal = torch.cat([torch.zeros_like(clips), 1 + clips % self.reach], 1)
        latent, goal = self.encode_clips(batch, frames=(clips, start_and_goal)).unbind(1)
        return {"action": self.cloning_errors(latent, goal, batch["action"][:, 0]).mean()}

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, trained=[self], frames=self.reach + 1)]
