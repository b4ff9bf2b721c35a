"""Building blocks that the models share."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Tensor:
        total = gradients[0].clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def gathered(rows: Tensor) -> Tensor:
    """The rows of all ranks, so that a batch statistic is the one that a single process would compute."""
    return _Gather.apply(rows.contiguous()) if dist.is_initialized() and rows.requires_grad else rows


def widened(values: Tensor) -> Tensor:
    """In at least float32, whatever autocast made of them."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Over the batch of all ranks, on any backend."""

    def _check_input_dim(self, rows: Tensor) -> None:
        """Vectors and feature maps are both fine."""

    def forward(self, rows: Tensor) -> Tensor:
        everyone = gathered(rows) if self.training else rows
        result = super().forward(everyone)
        return result if everyone is rows else result.narrow(0, dist.get_rank() * len(rows), len(rows))


class Normalizer(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def set(self, mean: Any, std: Any) -> None:
        self.mean.copy_(torch.as_tensor(mean))
        self.std.copy_(torch.as_tensor(std))

    def fit(self, rows: Tensor) -> None:
        std = rows.flatten(0, -2).std(0, correction=0)
        self.set(rows.flatten(0, -2).mean(0), torch.where(std > 1e-6, std, 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def inverse(self, values: Tensor) -> Tensor:
        return values.float() * self.std + self.mean


class Whitener(nn.Module):
    """Latents as their leading principal components, with about unit variance.

    Where things move together, small components such as their relative position become as loud as large ones.
    """

    mean: Tensor
    axes: Tensor

    def __init__(self, size: int, at_most: int = 64) -> None:
        super().__init__()
        self.size = min(size, at_most)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("axes", torch.zeros(size, self.size))

    def fit(self, rows: Tensor) -> None:
        rows = rows.flatten(0, -2).double()
        self.mean.copy_(rows.mean(0))
        _, spread, axes = torch.svd_lowrank(rows - self.mean, min(self.size, len(rows)), niter=4)
        variance = spread.square() / len(rows)
        self.axes[:, : len(spread)] = axes / (variance + 0.01 * variance.mean() + 1e-12).sqrt()

    def forward(self, latents: Tensor) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return (latents.float() - self.mean) @ self.axes


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for a, b in pairwise(sizes[:-1]) for part in (nn.Linear(a, b), nn.LayerNorm(b), nn.SiLU())]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


class GatedMLP(nn.Module):
    """Residual blocks with multiplicative gates, which fit rotations and contacts well. Returns float32."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.gates, self.values, self.mixes = (
            nn.ModuleList(nn.Linear(width, width) for _ in range(depth)) for _ in range(3)
        )
        self.last.weight.data *= 0.1

    def forward(self, *inputs: Tensor) -> Tensor:
        hidden = self.first(torch.cat(inputs, -1))
        for gate, value, mix in zip(self.gates, self.values, self.mixes, strict=True):
            hidden = hidden + mix(F.silu(gate(hidden)) * value(hidden))
        return self.last(hidden).float()


def channels_first(images: Tensor) -> Tensor:
    """(batch, height, width, channels) levels -> (batch, channels, height, width) in -2..2."""
    return rearrange(images.float().sub(127.5).div_(64), "b h w c -> b c h w")


def against_background(images: Tensor) -> Tensor:
    """(batch, height, width, channels) levels -> (batch, channels + 1, height, width).

    Each image less its median colour, and a last channel that says "not background" whatever the colours are.
    """
    device, (_, height, width, _) = images.device.type, images.shape
    images = images.to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32)
    every = max(min(height, width) // 9, 1)
    median = images[:, every // 2 :: every, every // 2 :: every].flatten(1, 2).median(1).values
    change = ((images.flatten(2) - median.repeat(1, width)[:, None]) / 64).view(images.shape)
    presence = sum(change.abs().split(1, -1)[1:], change[..., :1].abs()).clamp(max=1.5)
    return rearrange(torch.cat([change, presence], -1), "b h w c -> b c h w")


def cell_size(shape: Sequence[int]) -> int:
    """The patch side that makes an image about 16 cells across."""
    return max(1, round(max(shape[:2]) / 16))


class ConvEncoder(nn.Module):
    """A patch stem and three convolutions."""

    def __init__(self, shape: Sequence[int], outputs: int, width: int = 32) -> None:
        super().__init__()
        cell = cell_size(shape)
        layers: list[nn.Module] = [nn.Conv2d(shape[2] + 1, width, cell, cell), nn.ReLU()]
        for a, b, stride in ((1, 2, 2), (2, 2, 1), (2, 4, 2)):
            layers += [
                nn.Conv2d(a * width, b * width, 3, stride, 1, bias=False),
                BatchNorm(b * width),
                nn.ReLU(),
            ]
        cells = math.prod(math.ceil(max(side // cell, 1) / 4) for side in shape[:2])
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width * cells, outputs))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(against_background(images))


class ConvDecoder(nn.Module):
    """Vectors to (batch, height, width, channels) images, with 1 for level 255."""

    def __init__(self, inputs: int, shape: Sequence[int], width: int = 16) -> None:
        super().__init__()
        self.shape, self.cell = tuple(shape), cell_size(shape)
        self.grid = [math.ceil(side / self.cell / 2) for side in shape[:2]]
        self.code = mlp(inputs, 4 * width, 4 * width, width * math.prod(self.grid))
        self.layers = nn.Sequential(
            *(nn.SiLU(), nn.Conv2d(width, 8 * width, 3, padding=1), nn.PixelShuffle(2)),
            *(
                nn.SiLU(),
                nn.Conv2d(2 * width, shape[2] * self.cell**2, 3, padding=1),
                nn.PixelShuffle(self.cell),
            ),
        )
        self.still = nn.Parameter(torch.zeros(self.shape))

    def forward(self, vectors: Tensor) -> Tensor:
        maps = rearrange(self.code(vectors), "b (h w c) -> b c h w", h=self.grid[0], w=self.grid[1])
        images = rearrange(self.layers(maps), "b c h w -> b h w c")
        return images[:, : self.shape[0], : self.shape[1]].float() + self.still


class Encoder(nn.Module):
    """An observation's image and its standardized vectors, each embedded, and summed."""

    def __init__(self, spec: Any, outputs: int, image: nn.Module | None = None, width: int = 32) -> None:
        super().__init__()
        self.key = spec.image
        self.image = (image or ConvEncoder(spec.image_shape, outputs, width)) if spec.image else None
        self.vectors = mlp(spec.vector_size, 256, outputs) if spec.vectors else None

    def forward(self, model: Any, observation: Any) -> Tensor:
        parts = [self.image(observation[self.key])] if self.image else []
        parts += [self.vectors(model.vectors(observation))] if self.vectors else []
        return torch.stack(parts).sum(0).float()
