"""DreamerV3's recurrent state-space model (arXiv 2301.04104), with its decoder, reward and continue heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models import losses
from stable_worldmodel.models.arguments import Frames, Width
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.encoder import Encoder
from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.nn.images import ConvDecoder, resize
from stable_worldmodel.models.spec import Spec, canonical_key
from stable_worldmodel.models.stage import Batch, Losses, Stage

_BINS = 255
_REACH = 20
_UNIFORM_SHARE = 0.01


def _divergence(posterior: Tensor, prior: Tensor) -> Tensor:
    """The KL divergence, summed over the groups, with one free nat."""
    return (posterior * (posterior.log() - prior.log())).sum((-2, -1)).clamp(min=1).mean()


class RSSM(WorldModel):
    """A state is (latent, h, z), where the latent is the encoder's embedding. Defaults are CPU-size.

    It reads restyled frames and reconstructs the canonical ones, so it need not predict random colours.
    Dreamer has no notion of distance to a goal, so an added head, which sends no gradient back, predicts the
    embedding from (h, z). Outside training z is its expectation, not a sample.

    Args:
        frames: the length of its training clips.
        history: the frames that it filters before it plans; by default the most that precede a training target.
        symlog_mean: average rewards in symlog space, which underrates rare large ones. Folder format 1 does.
    """

    @typed
    def __init__(
        self,
        spec: Spec,
        recurrent: Width = 128,
        hidden: Width = 128,
        groups: Width = 16,
        classes: Width = 8,
        channels: Width = 16,
        latent_size: Width = 64,
        frames: Frames = 4,
        history: Frames | None = None,
        symlog_mean: bool = False,
    ) -> None:
        super().__init__(spec)
        if frames < 2:
            raise ValueError("RSSM trains on clips of two or more frames.")
        self.latent_size = latent_size
        self.frames = frames
        self.history = history or frames - 1
        self.classes = classes
        self.recurrent = recurrent
        self.stochastic = groups * classes
        self.reward_loss = losses.two_hot_loss if symlog_mean else losses.symexp_two_hot_loss
        self.reward_value = losses.two_hot_value if symlog_mean else losses.symexp_two_hot_value

        features = recurrent + self.stochastic
        self.encoder = Encoder(spec, latent_size, width=channels)
        self.inputs = mlp(self.stochastic + spec.block_size, hidden, hidden)
        self.cell = nn.GRUCell(hidden, recurrent)
        self.prior = mlp(recurrent, hidden, self.stochastic)
        self.posterior = mlp(recurrent + latent_size, hidden, self.stochastic)
        self.embedding = mlp(features, hidden, latent_size)
        self.image_decoders = nn.ModuleList(ConvDecoder(features, shape, channels) for shape in spec.images.values())
        self.vector_decoder = mlp(features, hidden, spec.vector_size) if spec.vectors else None
        # The reward's bins, and then the logit that the episode goes on.
        self.reward_head = mlp(features, hidden, _BINS + 1, zero_output=True) if spec.has_reward else None

    def encode(self, observation: Batch) -> Tensor:
        return self.encoder(self, observation)

    def _distribution(self, logits: Tensor) -> Tensor:
        probabilities = logits.float().unflatten(-1, (-1, self.classes)).softmax(-1)
        return (1 - _UNIFORM_SHARE) * probabilities + _UNIFORM_SHARE / self.classes

    def _draw(self, probabilities: Tensor) -> Tensor:
        """In training a one-hot sample with straight-through gradients; otherwise the expectation."""
        if not self.training:
            return probabilities.flatten(-2)
        chosen = (probabilities / torch.empty_like(probabilities).exponential_()).argmax(-1)
        return (F.one_hot(chosen, self.classes) + probabilities - probabilities.detach()).flatten(-2)

    def _recur(self, h: Tensor, z: Tensor, action: Tensor) -> Tensor:
        inputs = self.inputs(torch.cat([z, self.action_normalizer(action)], -1))
        return self.cell(inputs.float(), h).float()

    def _observe(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """h, z and the posterior at each frame."""
        hs = [latents.new_zeros(len(latents), self.recurrent)]
        zs: list[Tensor] = []
        posteriors = []
        for t, latent in enumerate(latents.unbind(1)):
            if t > 0:
                hs.append(self._recur(hs[-1], zs[-1], actions[:, t - 1]))
            posteriors.append(self._distribution(self.posterior(torch.cat([hs[-1], latent], -1))))
            zs.append(self._draw(posteriors[-1]))
        return torch.stack(hs, 1), torch.stack(zs, 1), torch.stack(posteriors, 1)

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        h, z, _ = self._observe(latents, actions)
        return torch.cat([latents[:, -1], h[:, -1], z[:, -1]], -1)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        _, h, z = state.split([self.latent_size, self.recurrent, self.stochastic], -1)
        h = self._recur(h, z, action)
        z = self._draw(self._distribution(self.prior(h)))
        features = torch.cat([h, z], -1)
        return torch.cat([self.embedding(features), features], -1)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if self.reward_head is None:
            return super().outcome(state, action, following)
        logits = self.reward_head(following[:, self.latent_size :]).float()
        return self.reward_value(logits[:, :-1], _REACH), torch.sigmoid(logits[:, -1])

    def _image_error(self, features: Tensor, batch: Batch) -> Tensor:
        errors = []
        for decoder, (key, shape) in zip(self.image_decoders, self.spec.images.items(), strict=True):
            images = resize(batch.get(canonical_key(key), batch[key]).flatten(0, 1), shape)
            errors.append((decoder(features) - (images / 255 - 0.5)).square().sum())
        return torch.stack(errors).sum() / len(features)

    def loss(self, batch: Batch) -> Losses:
        latents = self.encode_clips(batch)
        h, z, posterior = self._observe(latents, batch["action"])
        prior = self._distribution(self.prior(h))
        features = torch.cat([h, z], -1)
        rows = features.flatten(0, 1)
        terms = {
            "dynamics": _divergence(posterior.detach(), prior),
            "representation": 0.1 * _divergence(posterior, prior.detach()),
            "embedding": F.mse_loss(self.embedding(features.detach()).float(), latents.detach()),
        }
        if self.spec.images:
            terms["image"] = self._image_error(rows, batch)
        if self.vector_decoder is not None:
            terms["vectors"] = (self.vector_decoder(rows) - self.vectors(batch)).square().sum() / len(rows)
        if self.reward_head is not None:
            logits = self.reward_head(features[:, 1:]).float()
            terms["reward"] = self.reward_loss(logits[..., :-1], batch["reward"], _REACH).mean()
            terms["continue"] = F.binary_cross_entropy_with_logits(logits[..., -1], 1 - batch["terminated"])
        return terms

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, trained=[self], frames=self.frames, batch_size=16, canonical=True)]
