"""Layers for images. Images are (batch, height, width, channels), in levels from 0 to 255."""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.nn.distributed import BatchNorm

MID_LEVEL = 127.5
LEVELS_PER_UNIT = 64
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def resize(images: Tensor, shape: Sequence[int]) -> Tensor:
    """Images of any size, (..., height, width, channels), at the height and width of `shape` and in their own type."""
    size = tuple(shape[:2])
    if images.shape[-3:-1] == size:
        return images
    maps = rearrange(images, "... h w c -> (...) c h w")
    # The CPU resizes bytes directly, several times as fast; other devices take only floats.
    maps = maps if maps.is_cpu and maps.dtype == torch.uint8 else maps.float()
    maps = F.interpolate(maps, size, mode="bilinear", antialias=True)
    if maps.is_floating_point() and not images.is_floating_point():
        maps = maps.round()
    return rearrange(maps, "b c h w -> b h w c").to(images.dtype).reshape(*images.shape[:-3], *size, -1)


def channels_first(images: Tensor) -> Tensor:
    """Images as (batch, channels, height, width), in -2..2."""
    return rearrange(images.float().sub(MID_LEVEL).div_(LEVELS_PER_UNIT), "b h w c -> b c h w")


def against_background(images: Tensor) -> Tensor:
    """Images as (batch, channels + 1, height, width).

    Each image less its median colour, and a last channel that says "not background" whatever the colours are.
    """
    device = images.device.type
    _, height, width, _ = images.shape
    images = images.to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32)

    stride = max(min(height, width) // 9, 1)
    samples = images[:, stride // 2 :: stride, stride // 2 :: stride]
    median = samples.flatten(1, 2).median(1).values

    # Whole rows, and a sum of slices: torch is slow along an axis as short as the channels.
    background_row = median.repeat(1, width)[:, None]
    change = ((images.flatten(2) - background_row) / LEVELS_PER_UNIT).view(images.shape)
    first, *others = change.abs().split(1, -1)
    presence = sum(others, first).clamp(max=1.5)
    return rearrange(torch.cat([change, presence], -1), "b h w c -> b c h w")


def cell_size(shape: Sequence[int]) -> int:
    """The patch side that makes an image about 16 cells across."""
    return max(1, min(round(max(shape[:2]) / 16), *shape[:2]))


class ConvEncoder(nn.Module):
    """A patch stem and three convolutions."""

    def __init__(self, shape: Sequence[int], outputs: int, width: int = 32) -> None:
        super().__init__()
        cell = cell_size(shape)
        cells = math.prod(math.ceil(side // cell / 4) for side in shape[:2])
        self.layers = nn.Sequential(
            nn.Conv2d(shape[2] + 1, width, kernel_size=cell, stride=cell),
            nn.ReLU(),
            *_convolution(width, 2 * width, stride=2),
            *_convolution(2 * width, 2 * width, stride=1),
            *_convolution(2 * width, 4 * width, stride=2),
            nn.Flatten(),
            nn.Linear(4 * width * cells, outputs),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(against_background(images))


def _convolution(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1, bias=False)
    return [convolution, BatchNorm(outputs), nn.ReLU()]


class ConvDecoder(nn.Module):
    """Vectors to images with 1 for level 255. It draws what differs from `still`, a learned background."""

    def __init__(self, inputs: int, shape: Sequence[int], width: int = 16) -> None:
        super().__init__()
        cell = cell_size(shape)
        self.shape = tuple(shape)
        self.grid = [math.ceil(side / cell / 2) for side in shape[:2]]
        self.code = mlp(inputs, 4 * width, 4 * width, width * math.prod(self.grid))
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(width, 8 * width, kernel_size=3, padding=1),
            nn.PixelShuffle(2),
            nn.SiLU(),
            nn.Conv2d(2 * width, shape[2] * cell**2, kernel_size=3, padding=1),
            nn.PixelShuffle(cell),
        )
        self.still = nn.Parameter(torch.zeros(self.shape))

    def forward(self, vectors: Tensor) -> Tensor:
        maps = rearrange(self.code(vectors), "b (h w c) -> b c h w", h=self.grid[0], w=self.grid[1])
        images = rearrange(self.layers(maps), "b c h w -> b h w c")
        return images[:, : self.shape[0], : self.shape[1]].float() + self.still
