"""The joint-embedding predictive architecture. LeWM and PLDM differ in how they keep its latent from collapsing."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models.arguments import Depth, Dropout, Frames, Width
from stable_worldmodel.models.encoder import Encoder
from stable_worldmodel.models.nn.distributed import BatchNorm
from stable_worldmodel.models.nn.transformer import ALL_TOKENS, Block, KeyValueCache, Transformer, ViT
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch, Losses, Stage
from stable_worldmodel.models.window import WindowModel

_RESIDUAL_SCALE = 0.1


def _projector(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), BatchNorm(hidden), nn.GELU(), nn.Linear(hidden, outputs))


class JEPA(WindowModel):
    """An encoder, and a causal transformer that actions steer through AdaLN-zero. Defaults are CPU-size.

    Args:
        encoder: `conv`, or `vit` with `patch`, `encoder_depth`, `encoder_heads` and `encoder_hidden`.
        encoder_width: of the encoder's output; by default `width`.
        width: of the predictor.
        hidden: of the predictor's MLPs.
        projector_hidden: of both projectors; by default `hidden`.
        action_hidden: of the MLP that embeds actions; by default four times `width`.
        residual: predict the change rather than the next latent. The papers do not, but without it a short
            run encodes the colours and never finds what moves.
        galilai: build the transformers as galilai-group/stable-worldmodel does, so that its weights fit.
    """

    @typed
    def __init__(
        self,
        spec: Spec,
        encoder: Literal["conv", "vit"] = "conv",
        patch: Width = 8,
        encoder_depth: Depth = 4,
        encoder_heads: Depth = 2,
        latent_size: Width = 8,
        width: Width = 64,
        depth: Depth = 2,
        heads: Depth = 2,
        head_size: Width = 32,
        hidden: Width = 256,
        dropout: Dropout = 0.0,
        history: Frames = 3,
        residual: bool = True,
        encoder_width: Width | None = None,
        encoder_hidden: Width | None = None,
        projector_hidden: Width | None = None,
        action_hidden: Width | None = None,
        galilai: bool = False,
    ) -> None:
        super().__init__(spec)
        self.latent_size = latent_size
        self.history = history
        self.tokens_per_step = history
        self.residual = residual
        encoder_width = encoder_width or width
        projector_hidden = projector_hidden or hidden
        action_hidden = action_hidden or 4 * width

        vit = partial(
            ViT,
            patch=patch,
            width=encoder_width,
            depth=encoder_depth,
            heads=encoder_heads,
            hidden=encoder_hidden,
            biased=galilai,
            eps=1e-12 if galilai else 1e-5,
        )
        self.encoder = Encoder(spec, encoder_width, image=vit if encoder == "vit" else None)
        self.projector = _projector(encoder_width, projector_hidden, latent_size)

        self.inputs = nn.Identity() if latent_size == width else nn.Linear(latent_size, width)
        self.actions = nn.Sequential(
            nn.Linear(spec.block_size, action_hidden), nn.SiLU(), nn.Linear(action_hidden, width)
        )
        block = partial(Block, conditioned=True, renormalized=galilai, eps=1e-6 if galilai else 1e-5)
        blocks = [block(width, heads, head_size, hidden, dropout) for _ in range(depth)]
        self.predictor = Transformer(history, width, blocks, per_frame=1)
        self.outputs = _projector(width, projector_hidden, latent_size)

    def encode(self, observation: Batch) -> Tensor:
        return self.projector(self.encoder(self, observation)).float()

    def _modulations(self, actions: Tensor) -> Tensor:
        return self.predictor.modulations(self.actions(self.action_normalizer(actions)))

    def _following(
        self, latents: Tensor, modulations: Tensor, last: bool, caches: Sequence[KeyValueCache] | None = None
    ) -> Tensor:
        keep = slice(-1, None) if last else ALL_TOKENS
        tokens = self.predictor(self.inputs(latents), modulations, keep, caches)
        output = self.outputs(tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2]).float()
        return latents[:, keep] + _RESIDUAL_SCALE * output if self.residual else output

    def following(self, latents: Tensor, actions: Tensor, last: bool = False) -> Tensor:
        return self._following(latents, self._modulations(actions), last)

    def rollout(self, state: Tensor, actions: Tensor) -> Tensor:
        """As stepping with `predict`, but no token is computed again until the window slides and moves it."""
        latents, past_actions = self.window(state)
        observed = latents.shape[1]
        modulations = self._modulations(torch.cat([past_actions, actions], 1))
        caches: list[KeyValueCache] = [[] for _ in self.predictor.blocks]
        for t in range(modulations.shape[1]):
            has_slid = t >= self.history
            frames = slice(t + 1 - self.history if has_slid else t, t + 1)
            following = self._following(
                latents[:, frames], modulations[:, frames], last=True, caches=None if has_slid else caches
            )
            if t + 1 >= observed:
                latents = torch.cat([latents, following], 1)
        return latents[:, observed:]

    def regularizers(self, latents: Tensor, actions: Tensor) -> Losses:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Losses:
        latents = self.encode_clips(batch)
        predicted = self.following(latents[:, :-1], batch["action"])
        return {"prediction": F.mse_loss(predicted, latents[:, 1:]), **self.regularizers(latents, batch["action"])}

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, trained=[self], frames=self.history + 1)]
