"""Joint-embedding predictive models: LeWM and PLDM differ in how they keep the latent from collapsing."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal import checks
from stable_worldmodel.models.base import Batch, Losses, Spec, Stage
from stable_worldmodel.models.layers import BatchNorm, Encoder
from stable_worldmodel.models.losses import covariance, sigreg, variance_hinge
from stable_worldmodel.models.transformer import Block, Transformer, ViT, WindowModel


def _projector(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), BatchNorm(hidden), nn.GELU(), nn.Linear(hidden, outputs))


class JEPA(WindowModel):
    """An encoder, and a causal transformer that actions steer through AdaLN-zero. Defaults are CPU-size.

    Args:
        encoder: `conv`, or `vit` with `patch`, `encoder_depth` and `encoder_heads`.
        width: of the encoder's output and of the predictor.
        hidden: of the predictor's MLPs and of both projectors.
        residual: predict the change rather than the next latent. The papers do not, but without it a short
            run encodes the colours and never finds what moves.
    """

    def __init__(
        self,
        spec: Spec,
        encoder: str = "conv",
        patch: int = 8,
        encoder_depth: int = 4,
        encoder_heads: int = 2,
        latent_size: int = 8,
        width: int = 64,
        depth: int = 2,
        heads: int = 2,
        head_size: int = 32,
        hidden: int = 256,
        dropout: float = 0.0,
        history: int = 3,
        residual: bool = True,
    ) -> None:
        super().__init__(spec)
        self.latent_size, self.history, self.residual = latent_size, history, residual
        image: nn.Module | None = None
        if checks.choose("encoder", encoder, ("conv", "vit")) == "vit" and spec.image:
            image = ViT(spec.image_shape, patch, width, encoder_depth, encoder_heads)
        self.encoder, self.projector = Encoder(spec, width, image), _projector(width, hidden, latent_size)
        self.inputs = nn.Identity() if latent_size == width else nn.Linear(latent_size, width)
        self.actions = nn.Sequential(nn.Linear(spec.block_size, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
        blocks = [Block(width, heads, head_size, hidden, dropout, conditioned=True) for _ in range(depth)]
        self.predictor, self.outputs = (
            Transformer(history, width, blocks, 1),
            _projector(width, hidden, latent_size),
        )

    def encode(self, observation: Batch) -> Tensor:
        return self.projector(self.encoder(self, observation)).float()

    def _modulations(self, actions: Tensor) -> Tensor:
        return self.predictor.modulations(self.actions(self.action_normalizer(actions)))

    def _following(self, latents: Tensor, modulations: Tensor, last: bool, earlier: Any = None) -> Tensor:
        tokens = self.predictor(self.inputs(latents), modulations, slice(-1 if last else 0, None), earlier)
        output = self.outputs(tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2]).float()
        return latents[:, -output.shape[1] :] + 0.1 * output if self.residual else output

    def following(self, latents: Tensor, actions: Tensor, last: bool = False) -> Tensor:
        return self._following(latents, self._modulations(actions), last)

    def rollout(self, state: Tensor, actions: Tensor) -> Tensor:
        """As stepping with `predict`, but no token is computed again until the window slides and moves it."""
        latents, past = self.window(state)
        known, earlier = latents.shape[1], [[] for _ in self.predictor.blocks]  # type: int, list[list[Tensor]]
        modulations = self._modulations(torch.cat([past, actions], 1))
        for t in range(modulations.shape[1]):
            first = t if t < self.history else t + 1 - self.history
            span = slice(first, t + 1)
            following = self._following(
                latents[:, span], modulations[:, span], True, earlier if t < self.history else None
            )
            latents = torch.cat([latents, following], 1) if t + 1 >= known else latents
        return latents[:, known:]

    def regularizers(self, latents: Tensor) -> Losses:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Losses:
        latents = self.encode_clips(batch)
        error = F.mse_loss(self.following(latents[:, :-1], batch["action"]), latents[:, 1:])
        return {"prediction": error, **self.regularizers(latents)}

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, [self], frames=self.history + 1)]


class LeWM(JEPA):
    """LeWM (arXiv 2603.19312): prediction plus SIGReg. Further arguments are JEPA's."""

    def __init__(self, spec: Spec, sigreg_weight: float = 0.09, directions: int = 64, **sizes: Any) -> None:
        super().__init__(spec, **sizes)
        self.sigreg_weight, self.directions = sigreg_weight, directions

    def regularizers(self, latents: Tensor) -> Losses:
        return {"sigreg": self.sigreg_weight * sigreg(latents, self.directions)}


class PLDM(JEPA):
    """PLDM (arXiv 2502.14819): prediction plus variance, covariance and smoothness terms, with these weights."""

    def __init__(
        self,
        spec: Spec,
        variance: float = 18,
        time_variance: float = 0.7,
        covariance: float = 12,
        smoothness: float = 0.2,
        **sizes: Any,
    ) -> None:
        super().__init__(spec, **sizes)
        self.factors = variance, time_variance, covariance, smoothness

    def regularizers(self, latents: Tensor) -> Losses:
        terms = {
            "variance": variance_hinge(latents, 0),
            "time_variance": variance_hinge(latents, 1),
            "covariance": covariance(latents),
            "smoothness": latents.diff(dim=1).square().mean(),
        }
        return {name: weight * term for (name, term), weight in zip(terms.items(), self.factors, strict=True)}
