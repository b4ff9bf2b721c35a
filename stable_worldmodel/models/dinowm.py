"""DINO-WM (arXiv 2411.04983): dynamics over the patch features of a frozen DINOv2."""

from functools import cache
from types import MappingProxyType
from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models.arguments import Depth, Dropout, Frames, Width
from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.nn.images import IMAGENET_MEAN, IMAGENET_STD
from stable_worldmodel.models.nn.transformer import ALL_TOKENS, Block, Transformer
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch, Losses, Stage
from stable_worldmodel.models.window import WindowModel

_ACTION_WIDTH = 10
_CPU_SIZE_PATCHES = 5
_CPU_SIZE_PLAN = {"num_samples": 32, "n_steps": 3, "topk": 4}
_PAPER_PLAN = {"num_samples": 300, "n_steps": 30, "topk": 30, "noise_beta": 0.0, "n_elite_keep": 0, "return_mean": True}
_LARGEST_CACHED_LATENT = 10_000  # of larger ones, memory would hold a small part of a dataset


@cache
def _backbone(name: str, device: torch.device) -> Any:
    """Kept outside the model, so that its weights stay out of every checkpoint."""
    transformers = checks.require("transformers", "dino")
    transformers.logging.disable_progress_bar()
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        network = transformers.AutoModel.from_pretrained(name, trust_remote_code=False)
        return network.to(device).eval().requires_grad_(False)


class DinoWM(WindowModel):
    """Vector observations and the action's embedding are appended to every patch. Defaults are CPU-size.

    The frozen features hold the colours, which no model could predict if each frame had its own. So all
    frames of a clip are restyled alike.

    Args:
        backbone: a DINOv2 model, with or without registers, on the Hugging Face hub or in a folder.
        patches: each image is resized to this many patches a side.
        residual: predict the features' change. The paper does not, but without it a short run spends itself on
            copying what stands still.
    """

    former_defaults = MappingProxyType({"residual": False})

    @typed
    def __init__(
        self,
        spec: Spec,
        backbone: str = "facebook/dinov2-small",
        patches: Depth = 4,
        depth: Depth = 1,
        heads: Depth = 4,
        head_size: Width = 32,
        hidden: Width = 256,
        dropout: Dropout = 0.0,
        history: Frames = 1,
        residual: bool = True,
    ) -> None:
        super().__init__(spec)
        if not spec.image:
            raise ValueError("DINO-WM needs an image among its observations.")
        config = _backbone(backbone, self.device).config
        self.backbone = backbone
        self.side = patches * config.patch_size
        self.per_image = patches**2
        self.per_frame = len(spec.images) * self.per_image
        self.token_size = config.hidden_size + spec.vector_size
        self.latent_size = self.per_frame * self.token_size
        self.history = history
        self.tokens_per_step = history * self.per_frame
        self.plan = _CPU_SIZE_PLAN if patches <= _CPU_SIZE_PATCHES else _PAPER_PLAN

        width = self.token_size + _ACTION_WIDTH
        self.actions = nn.Linear(spec.block_size, _ACTION_WIDTH)
        blocks = [Block(width, heads, head_size, hidden, dropout) for _ in range(depth)]
        self.predictor = Transformer(self.tokens_per_step, width, blocks, per_frame=self.per_frame)
        self.change = mlp(width, self.token_size, zero_output=True) if residual else None

    def _patch_features(self, images: Tensor) -> Tensor:
        maps = rearrange(images.float() / 255, "b h w c -> b c h w")
        maps = F.interpolate(maps, self.side, mode="bilinear", antialias=True)
        mean, std = maps.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        tokens = _backbone(self.backbone, maps.device)((maps - mean) / std).last_hidden_state
        return tokens[:, -self.per_image :].float()  # the class token and any registers come first

    def encode(self, observation: Batch) -> Tensor:
        tokens = torch.cat([self._patch_features(observation[key]) for key in self.spec.images], 1)
        if self.spec.vectors:
            vectors = repeat(self.vectors(observation), "b v -> b p v", p=self.per_frame)
            tokens = torch.cat([tokens, vectors], -1)
        return tokens.flatten(1)

    def following(self, latents: Tensor, actions: Tensor, last: bool = False) -> Tensor:
        patches = rearrange(latents, "b t (p d) -> b (t p) d", p=self.per_frame)
        actions = repeat(self.actions(self.action_normalizer(actions)), "b t a -> b (t p) a", p=self.per_frame)
        keep = slice(-self.per_frame, None) if last else ALL_TOKENS
        tokens = self.predictor(torch.cat([patches, actions], -1), keep=keep)
        tokens = tokens[..., : self.token_size] if self.change is None else patches[:, keep] + self.change(tokens)
        return rearrange(tokens, "b (t p) d -> b t (p d)", p=self.per_frame).float()

    def loss(self, batch: Batch) -> Losses:
        latents = batch["latent"] if "latent" in batch else self.encode_clips(batch)
        return {"prediction": F.mse_loss(self.following(latents[:, :-1], batch["action"]), latents[:, 1:])}

    def stages(self) -> list[Stage]:
        stage = Stage(
            "model",
            self.loss,
            trained=[self],
            frames=self.history + 1,
            batch_size=32,
            cached=self.latent_size <= _LARGEST_CACHED_LATENT,
            restyle_per="clip",
        )
        return [stage]
