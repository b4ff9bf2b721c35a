"""A model of your own. From the root of the clone:

swm train --import trainers.my_model --model trainers.my_model.LinearDynamics --data runs/demo/data.h5 --out runs/linear
swm evaluate --import trainers.my_model --model runs/linear --out runs/linear-ood
"""

from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models import Batch, Losses, Spec, WorldModel
from stable_worldmodel.models.layers import Encoder
from stable_worldmodel.models.losses import sigreg


class LinearDynamics(WorldModel):
    """A latent in which an action block has a linear effect."""

    def __init__(self, spec: Spec, latent_size: int = 8) -> None:
        super().__init__(spec)
        self.latent_size = latent_size
        self.encoder = Encoder(spec, latent_size)
        self.effect = nn.Linear(spec.block_size, latent_size)

    def encode(self, observation: Batch) -> Tensor:
        return self.encoder(self, observation)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        return state + self.effect(self.action_normalizer(action))

    def loss(self, batch: Batch) -> Losses:
        latents = self.encode_clips(batch)
        predicted = self.rollout(latents[:, 0], batch["action"])
        return {"prediction": F.mse_loss(predicted, latents[:, 1:]), "sigreg": 0.05 * sigreg(latents, 64)}
