"""Transformer blocks, and the base of models that predict from a window of past frames."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.layers import channels_first

_SCORES_AT_ONCE = 2**20


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Attention over (batch, tokens, heads, size).

    Torch's fused kernel is built for long sequences. On a window of a few frames it costs more than all the
    weights, and in bf16 on a CPU its gradient takes three times that of plain products which stay in the cache.
    """

    def weights(scores: Tensor, dim: int, allowed: Tensor | None) -> Tensor:
        scores = scores * query.shape[-1] ** -0.5
        return F.dropout(
            (scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)).softmax(dim), dropout
        )

    if key.shape[1] <= 4:
        shares = weights((query[:, :, None] * key[:, None]).sum(-1), 2, None if mask is None else mask[..., None])
        return (shares[..., None] * value[:, None]).sum(2)
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    if not (query.requires_grad and query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)
    rows = max(_SCORES_AT_ONCE // (query.shape[1:3].numel() * key.shape[2]), 1)
    parts = zip(query.split(rows), key.split(rows), value.split(rows), strict=True)
    return torch.cat([(weights(q @ k.mT, 3, mask) @ v).transpose(1, 2) for q, k, v in parts])


class Block(nn.Module):
    """Pre-norm attention and MLP. If `conditioned`, a condition shifts, scales and gates both (AdaLN-zero)."""

    def __init__(
        self,
        width: int,
        heads: int,
        head_size: int,
        hidden: int,
        dropout: float = 0.0,
        conditioned: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norms = nn.ModuleList(nn.LayerNorm(width, elementwise_affine=not conditioned) for _ in range(2))
        self.query = nn.Linear(width, heads * head_size, bias=False)
        self.key_value = nn.Linear(width, 2 * heads * head_size, bias=False)
        self.out = nn.Sequential(nn.Linear(heads * head_size, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, width),
            nn.Dropout(dropout),
        )
        self.modulation = nn.Linear(width, 6 * width) if conditioned else None
        for weights in self.modulation.parameters() if self.modulation else ():
            nn.init.zeros_(weights)

    def forward(
        self,
        tokens: Tensor,
        terms: Sequence[Tensor] = (),
        mask: Tensor | None = None,
        keep: slice = slice(None),
        earlier: list[Tensor] | None = None,
    ) -> Tensor:
        """(batch, tokens, width), with the six `terms` of `modulation` if conditioned.

        Only the tokens in `keep` are computed and returned. `earlier` holds the keys and values of the tokens
        before these, and gains theirs.
        """
        normed = self.norms[0](tokens)
        if terms:
            normed = torch.addcmul(terms[0], normed, 1 + terms[1])
        query, pairs = self.query(normed[:, keep]).unflatten(-1, (self.heads, -1)), self.key_value(normed)
        if earlier is not None:
            earlier.append(pairs)
            pairs = torch.cat(earlier, 1)
        key, value = pairs.unflatten(-1, (2, self.heads, -1)).unbind(2)
        change = self.out(
            _attend(query, key, value, None if mask is None else mask[keep], self.dropout * self.training).flatten(2)
        )
        if not terms:
            tokens = tokens[:, keep] + change
            return tokens + self.mlp(self.norms[1](tokens))
        first_gate, shift, scale, second_gate = (term[:, keep] for term in terms[2:])
        tokens = torch.addcmul(tokens[:, keep], first_gate, change)
        return torch.addcmul(tokens, second_gate, self.mlp(torch.addcmul(shift, self.norms[1](tokens), 1 + scale)))


class Transformer(nn.Module):
    """Learned positions, blocks and a final norm. With `per_frame` tokens a frame, no frame sees a later one."""

    def __init__(self, length: int, width: int, blocks: Sequence[Block], per_frame: int | None = None) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks, self.norm, self.per_frame = nn.ModuleList(blocks), nn.LayerNorm(width), per_frame

    def modulations(self, condition: Tensor) -> Tensor:
        """(batch, tokens, width) -> (batch, tokens, blocks, 6 widths). A token's are the same in any window."""
        return torch.stack([block.modulation(F.silu(condition)) for block in self.blocks], 2)  # type: ignore[operator]

    def forward(
        self,
        tokens: Tensor,
        modulations: Tensor | None = None,
        keep: slice = slice(None),
        earlier: list[list[Tensor]] | None = None,
    ) -> Tensor:
        """With `earlier`, a list per block that starts empty, the tokens are the next frame's alone."""
        mask, count = None, tokens.shape[1]
        first = count * len(earlier[0]) if earlier else 0
        if self.per_frame and not earlier:
            frame = torch.arange(count, device=tokens.device) // self.per_frame
            mask = frame[:, None] >= frame
        tokens = tokens + self.positions[first : first + count]
        for i, block in enumerate(self.blocks):
            terms = () if modulations is None else modulations[:, :, i].chunk(6, -1)
            tokens = block(
                tokens, terms, mask, keep if block is self.blocks[-1] else slice(None), earlier and earlier[i]
            )
        return self.norm(tokens)


class ViT(nn.Module):
    """A vision transformer that returns its class token."""

    def __init__(self, shape: Sequence[int], patch: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        if patch > min(shape[:2]):
            raise ValueError(f"Patches of {patch} px do not fit images of {tuple(shape[:2])}.")
        self.patches, self.token = nn.Conv2d(shape[2], width, patch, patch), nn.Parameter(torch.zeros(width))
        blocks = [Block(width, heads, width // heads, 4 * width) for _ in range(depth)]
        self.transformer = Transformer(1 + (shape[0] // patch) * (shape[1] // patch), width, blocks)

    def forward(self, images: Tensor) -> Tensor:
        patches = rearrange(self.patches(channels_first(images)), "b c h w -> b (h w) c")
        tokens = torch.cat([self.token.expand(len(patches), 1, -1), patches], 1)
        return self.transformer(tokens, keep=slice(0, 1))[:, 0]


class WindowModel(WorldModel):
    """Predicts from the last `history` frames, or from fewer early in an episode.

    A state is the latest latent, then a (latent, action) pair for each earlier frame, oldest first.
    """

    def following(self, latents: Tensor, actions: Tensor, last: bool = False) -> Tensor:
        """(batch, frames, latent), (batch, frames, block size) -> each frame's successor, or the last's alone."""
        raise NotImplementedError

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        earlier = torch.cat([latents[:, :-1], actions], -1)[:, max(latents.shape[1] - self.history, 0) :]
        return torch.cat([latents[:, -1], earlier.flatten(1)], -1)

    def window(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Undo `begin`."""
        size, pair = self.latent_size, self.latent_size + self.spec.block_size
        earlier = state[:, size:].unflatten(1, ((state.shape[1] - size) // pair, pair))
        return torch.cat([earlier[..., :size], state[:, None, :size]], 1), earlier[..., size:]

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        latents, actions = self.window(state)
        actions = torch.cat([actions, action[:, None]], 1)
        return self.begin(torch.cat([latents, self.following(latents, actions, last=True).float()], 1), actions)
