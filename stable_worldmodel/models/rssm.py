"""DreamerV3's recurrent state-space model (arXiv 2301.04104), with its decoder, reward and continue heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import Batch, Losses, Spec, Stage, WorldModel
from stable_worldmodel.models.layers import ConvDecoder, Encoder, mlp
from stable_worldmodel.models.losses import two_hot_loss, two_hot_value

_BINS, _REACH = 255, 20


class RSSM(WorldModel):
    """A state is (latent, h, z), where the latent is the encoder's embedding. Defaults are CPU-size.

    Dreamer has no notion of distance to a goal, so an added head, which sends no gradient back, predicts the
    embedding from (h, z). Outside training z is its expectation, not a sample.
    """

    def __init__(
        self,
        spec: Spec,
        recurrent: int = 128,
        hidden: int = 128,
        groups: int = 16,
        classes: int = 8,
        channels: int = 16,
        latent_size: int = 64,
        frames: int = 4,
        history: int = 3,
    ) -> None:
        super().__init__(spec)
        self.latent_size, self.history, self.frames, self.classes = latent_size, history, frames, classes
        self.sizes = [latent_size, recurrent, groups * classes]
        features = recurrent + groups * classes
        self.encoder = Encoder(spec, latent_size, width=channels)
        self.inputs, self.cell = (
            mlp(groups * classes + spec.block_size, hidden, hidden),
            nn.GRUCell(hidden, recurrent),
        )
        self.prior = mlp(recurrent, hidden, groups * classes)
        self.posterior = mlp(recurrent + latent_size, hidden, groups * classes)
        self.embedding = mlp(features, hidden, latent_size)
        self.image_decoder = ConvDecoder(features, spec.image_shape, channels) if spec.image else None
        self.vector_decoder = mlp(features, hidden, spec.vector_size) if spec.vectors else None
        self.judge = mlp(features, hidden, _BINS + 1) if spec.has_reward else None

    def encode(self, observation: Batch) -> Tensor:
        return self.encoder(self, observation)

    def _distribution(self, logits: Tensor) -> Tensor:
        return 0.99 * logits.float().unflatten(-1, (-1, self.classes)).softmax(-1) + 0.01 / self.classes

    def _draw(self, probabilities: Tensor) -> Tensor:
        if self.training:
            chosen = (probabilities / torch.empty_like(probabilities).exponential_()).argmax(-1)
            probabilities = F.one_hot(chosen, self.classes) + probabilities - probabilities.detach()
        return probabilities.flatten(-2)

    def _recur(self, h: Tensor, z: Tensor, action: Tensor) -> Tensor:
        return self.cell(self.inputs(torch.cat([z, self.action_normalizer(action)], -1)).float(), h).float()

    def _observe(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """h, z and the posterior at each frame."""
        h, steps = latents.new_zeros(len(latents), self.sizes[1]), []
        for t in range(latents.shape[1]):
            posterior = self._distribution(self.posterior(torch.cat([h, latents[:, t]], -1)))
            z = self._draw(posterior)
            steps.append((h, z, posterior))
            if t < actions.shape[1]:
                h = self._recur(h, z, actions[:, t])
        hs, zs, posteriors = (torch.stack(values, 1) for values in zip(*steps, strict=True))
        return hs, zs, posteriors

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        h, z, _ = self._observe(latents, actions)
        return torch.cat([latents[:, -1], h[:, -1], z[:, -1]], -1)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        _, h, z = state.split(self.sizes, -1)
        h = self._recur(h, z, action)
        features = torch.cat([h, self._draw(self._distribution(self.prior(h)))], -1)
        return torch.cat([self.embedding(features), features], -1)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if self.judge is None:
            return super().outcome(state, action, following)
        judged = self.judge(following[:, self.latent_size :]).float()
        return two_hot_value(judged[:, :-1], _REACH), torch.sigmoid(judged[:, -1])

    def loss(self, batch: Batch) -> Losses:
        latents = self.encode_clips(batch)
        h, z, posterior = self._observe(latents, batch["action"])
        prior, features = self._distribution(self.prior(h)), torch.cat([h, z], -1)
        rows = features.flatten(0, 1)

        def divergence(q: Tensor, p: Tensor) -> Tensor:
            return (q * (q.log() - p.log())).sum((-2, -1)).clamp(min=1).mean()

        losses = {
            "dynamics": divergence(posterior.detach(), prior),
            "representation": 0.1 * divergence(posterior, prior.detach()),
            "embedding": F.mse_loss(self.embedding(features.detach()).float(), latents.detach()),
        }
        if self.image_decoder:
            images = batch[self.spec.keys[0]].flatten(0, 1) / 255 - 0.5
            losses["image"] = (self.image_decoder(rows) - images).square().sum() / len(rows)
        if self.vector_decoder:
            losses["vectors"] = (self.vector_decoder(rows) - self.vectors(batch)).square().sum() / len(rows)
        if self.judge:
            judged = self.judge(features[:, 1:]).float()
            losses["reward"] = two_hot_loss(judged[..., :-1], batch["reward"], _REACH).mean()
            losses["continue"] = F.binary_cross_entropy_with_logits(judged[..., -1], 1 - batch["terminated"])
        return losses

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, [self], frames=self.frames, batch_size=16)]
