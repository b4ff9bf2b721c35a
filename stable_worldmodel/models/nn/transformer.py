"""Transformer blocks, a frame-causal transformer and a vision transformer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.nn.images import channels_first

KeyValueCache = list[Tensor]
"""One block's keys and values of the tokens so far. It starts empty, and each call adds to it."""

ALL_TOKENS = slice(None)
_FEW_TOKENS = 4
_LARGE_FRAME = 64  # tokens
_SCORES_AT_ONCE = 2**20


@dataclass(frozen=True)
class FrameCausal:
    """The mask under which no frame sees a later one. Like a tensor, it can be cut to some of the queries."""

    per_frame: int
    queries: slice = ALL_TOKENS

    def __getitem__(self, queries: slice) -> FrameCausal:
        return FrameCausal(self.per_frame, queries)


Mask = Tensor | FrameCausal | None
"""A tensor is (queries, keys), and true where one may see the other."""


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Mask, dropout: float) -> Tensor:
    """Attention over (batch, tokens, heads, size).

    Torch's fused kernel is built for long sequences. On a window of a few frames it costs more than all the
    weights. On a CPU it has no dropout, and in bf16 its gradient takes three times that of plain products which
    stay in the cache.
    """
    if isinstance(mask, FrameCausal):
        return _attend_causally(query, key, value, mask, dropout)

    def weights(scores: Tensor, allowed: Tensor | None, dim: int) -> Tensor:
        scores = scores * query.shape[-1] ** -0.5
        if allowed is not None:
            scores = scores.masked_fill(~allowed, -torch.inf)
        return F.dropout(scores.softmax(dim), dropout)

    if key.shape[1] <= _FEW_TOKENS:
        scores = (query[:, :, None] * key[:, None]).sum(-1)  # (batch, queries, keys, heads)
        shares = weights(scores, None if mask is None else mask[..., None], dim=2)
        return (shares[..., None] * value[:, None]).sum(2)

    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    trains_on_cpu = query.requires_grad and query.is_cpu
    if not (trains_on_cpu and (dropout or query.dtype == torch.bfloat16)):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)

    scores_per_row = query.shape[1:3].numel() * key.shape[2]
    rows = max(_SCORES_AT_ONCE // scores_per_row, 1)
    chunks = zip(query.split(rows), key.split(rows), value.split(rows), strict=True)
    return torch.cat([(weights(q @ k.mT, mask, dim=3) @ v).transpose(1, 2) for q, k, v in chunks])


def _attend_causally(query: Tensor, key: Tensor, value: Tensor, mask: FrameCausal, dropout: float) -> Tensor:
    per_frame = mask.per_frame
    places = range(key.shape[1])[mask.queries]
    are_whole_frames = places.step == 1 and places.start % per_frame == 0
    if per_frame < _LARGE_FRAME or not are_whole_frames:
        frame = torch.arange(key.shape[1], device=key.device) // per_frame
        return attend(query, key, value, frame[mask.queries, None] >= frame, dropout)

    # Frame by frame, no score is computed only to be masked.
    attended = []
    for number, queries in enumerate(query.split(per_frame, dim=1), start=1):
        visible = places.start + number * per_frame
        attended.append(attend(queries, key[:, :visible], value[:, :visible], None, dropout))
    return torch.cat(attended, 1)


class Block(nn.Module):
    """Pre-norm attention and MLP.

    Args:
        conditioned: a condition shifts, scales and gates both (AdaLN-zero).
        renormalized: normalize once more after the condition has shifted and scaled.
        biased: queries, keys and values have biases.
        eps: of the layer norms.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        head_size: int,
        hidden: int,
        dropout: float = 0.0,
        conditioned: bool = False,
        renormalized: bool = False,
        biased: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps, elementwise_affine=not conditioned) for _ in range(2))
        self.second_norms = nn.ModuleList(nn.LayerNorm(width) if renormalized else nn.Identity() for _ in range(2))
        self.query = nn.Linear(width, heads * head_size, bias=biased)
        self.key_value = nn.Linear(width, 2 * heads * head_size, bias=biased)
        self.out = nn.Sequential(nn.Linear(heads * head_size, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, width),
            nn.Dropout(dropout),
        )
        if conditioned:
            self.modulation = nn.Linear(width, 6 * width)
            nn.init.zeros_(self.modulation.weight)
            nn.init.zeros_(self.modulation.bias)

    def forward(
        self,
        tokens: Tensor,
        modulation: Tensor | None = None,
        mask: Mask = None,
        keep: slice = ALL_TOKENS,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """(batch, tokens, width) -> the tokens in `keep`; the others are only attended to.

        A conditioned block takes what its `modulation` layer made of the condition: (batch, tokens, 6 * width).
        """
        if modulation is None:
            tokens = tokens[:, keep] + self._attention(self.norms[0](tokens), mask, keep, cache)
            return tokens + self.mlp(self.norms[1](tokens))

        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation.chunk(6, -1)
        attended = self._attention(self._modulated(0, tokens, shift, scale), mask, keep, cache)
        tokens = torch.addcmul(tokens[:, keep], gate[:, keep], attended)
        change = self.mlp(self._modulated(1, tokens, mlp_shift[:, keep], mlp_scale[:, keep]))
        return torch.addcmul(tokens, mlp_gate[:, keep], change)

    def _modulated(self, layer: int, tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return self.second_norms[layer](torch.addcmul(shift, self.norms[layer](tokens), 1 + scale))

    def _attention(self, tokens: Tensor, mask: Mask, keep: slice, cache: KeyValueCache | None) -> Tensor:
        query = self.query(tokens[:, keep]).unflatten(-1, (self.heads, -1))
        pairs = self.key_value(tokens)
        if cache is not None:
            cache.append(pairs)
            pairs = torch.cat(cache, 1)
        key, value = pairs.unflatten(-1, (2, self.heads, -1)).unbind(2)
        dropout = self.dropout if self.training else 0.0
        return self.out(attend(query, key, value, None if mask is None else mask[keep], dropout).flatten(2))


class Transformer(nn.Module):
    """Learned positions, blocks and a final norm. With `per_frame` tokens a frame, no frame sees a later one."""

    def __init__(
        self, length: int, width: int, blocks: Sequence[Block], per_frame: int | None = None, eps: float = 1e-5
    ) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(width, eps)
        self.per_frame = per_frame

    def modulations(self, condition: Tensor) -> Tensor:
        """(batch, tokens, width) -> (batch, tokens, blocks, 6 * width). A token's are the same in any window."""
        condition = F.silu(condition)
        return torch.stack([block.get_submodule("modulation")(condition) for block in self.blocks], 2)

    def forward(
        self,
        tokens: Tensor,
        modulations: Tensor | None = None,
        keep: slice = ALL_TOKENS,
        caches: Sequence[KeyValueCache] | None = None,
    ) -> Tensor:
        """Returns the tokens in `keep`. With `caches`, one for each block, `tokens` are the next frame's alone."""
        count = tokens.shape[1]
        first = count * len(caches[0]) if caches else 0
        tokens = tokens + self.positions[first : first + count]

        mask = FrameCausal(self.per_frame) if self.per_frame and not caches else None
        for index, block in enumerate(self.blocks):
            is_last = index == len(self.blocks) - 1
            tokens = block(
                tokens,
                modulation=None if modulations is None else modulations[:, :, index],
                mask=mask,
                keep=keep if is_last else ALL_TOKENS,
                cache=caches[index] if caches else None,
            )
        return self.norm(tokens)


class ViT(nn.Module):
    """A vision transformer that returns its class token. `biased` and `eps` are those of its blocks."""

    def __init__(
        self,
        shape: Sequence[int],
        patch: int,
        width: int,
        depth: int,
        heads: int,
        hidden: int | None = None,
        biased: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        height, image_width, channels = shape
        if patch > min(height, image_width):
            raise ValueError(f"Patches of {patch} px do not fit images of {(height, image_width)}.")
        if heads > width:
            raise ValueError(f"An encoder of width {width} cannot have {heads} heads.")
        self.patches = nn.Conv2d(channels, width, kernel_size=patch, stride=patch)
        self.token = nn.Parameter(torch.zeros(width))
        blocks = [
            Block(width, heads, head_size=width // heads, hidden=hidden or 4 * width, biased=biased, eps=eps)
            for _ in range(depth)
        ]
        patches = (height // patch) * (image_width // patch)
        self.transformer = Transformer(1 + patches, width, blocks, eps=eps)

    def forward(self, images: Tensor) -> Tensor:
        patches = rearrange(self.patches(channels_first(images)), "b c h w -> b (h w) c")
        tokens = torch.cat([self.token.expand(len(patches), 1, -1), patches], 1)
        return self.transformer(tokens, keep=slice(0, 1))[:, 0]
