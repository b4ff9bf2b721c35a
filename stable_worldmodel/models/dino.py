"""DINO-WM (arXiv 2411.04983): dynamics over the patch features of a frozen DINOv2."""

from functools import cache
from typing import Any, ClassVar

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal import checks
from stable_worldmodel.models.base import Batch, Losses, Spec, Stage
from stable_worldmodel.models.transformer import Block, Transformer, WindowModel

_ACTION_WIDTH = 10
_IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@cache
def _backbone(name: str, device: torch.device) -> Any:
    """Kept outside the model, so that its weights stay out of every checkpoint."""
    transformers = checks.require("transformers", "dino")
    transformers.logging.disable_progress_bar()
    with torch.inference_mode(False), torch.random.fork_rng():
        return transformers.Dinov2Model.from_pretrained(name).to(device).eval().requires_grad_(False)


class DinoWM(WindowModel):
    """Vector observations and the action's embedding are appended to every patch. Defaults are CPU-size.

    Args:
        backbone: a DINOv2 model on the Hugging Face hub, or a folder with one.
        patches: the image is resized to this many patches a side.
    """

    plan: ClassVar[dict[str, Any]] = {"num_samples": 32, "n_steps": 3, "topk": 4}

    def __init__(
        self,
        spec: Spec,
        backbone: str = "facebook/dinov2-small",
        patches: int = 4,
        depth: int = 1,
        heads: int = 4,
        head_size: int = 32,
        hidden: int = 256,
        dropout: float = 0.0,
        history: int = 1,
    ) -> None:
        super().__init__(spec)
        if not spec.image:
            raise ValueError("DINO-WM needs an image among its observations.")
        config = _backbone(backbone, self.device).config
        self.backbone, self.side, self.history = backbone, patches * config.patch_size, history
        self.tokens, self.width = patches**2, config.hidden_size + spec.vector_size
        self.latent_size = self.tokens * self.width
        self.actions, width = nn.Linear(spec.block_size, _ACTION_WIDTH), self.width + _ACTION_WIDTH
        blocks = [Block(width, heads, head_size, hidden, dropout) for _ in range(depth)]
        self.predictor = Transformer(history * self.tokens, width, blocks, self.tokens)

    def encode(self, observation: Batch) -> Tensor:
        images = rearrange(observation[self.spec.keys[0]].float() / 255, "b h w c -> b c h w")
        mean, std = _IMAGENET.to(images.device)
        images = (F.interpolate(images, self.side, mode="bilinear", antialias=True) - mean) / std
        tokens = _backbone(self.backbone, images.device)(images).last_hidden_state[:, 1:].float()
        if self.spec.vectors:
            tokens = torch.cat([tokens, repeat(self.vectors(observation), "b v -> b p v", p=self.tokens)], -1)
        return tokens.flatten(1)

    def following(self, latents: Tensor, actions: Tensor, last: bool = False) -> Tensor:
        patches = rearrange(latents, "b t (p d) -> b (t p) d", p=self.tokens)
        actions = repeat(self.actions(self.action_normalizer(actions)), "b t a -> b (t p) a", p=self.tokens)
        tokens = self.predictor(torch.cat([patches, actions], -1), keep=slice(-self.tokens if last else 0, None))
        return rearrange(tokens[..., : self.width], "b (t p) d -> b t (p d)", p=self.tokens).float()

    def loss(self, batch: Batch) -> Losses:
        latents = batch["latent"]
        return {"prediction": F.mse_loss(self.following(latents[:, :-1], batch["action"]), latents[:, 1:])}

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, [self], frames=self.history + 1, batch_size=32, cached=True)]
