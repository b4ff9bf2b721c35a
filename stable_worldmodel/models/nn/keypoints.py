"""A convolutional network that looks for points in an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.nn.distributed import BatchNorm
from stable_worldmodel.models.nn.images import against_background, cell_size


@dataclass(frozen=True)
class Sighting:
    """What the network finds in some images.

    Attributes:
        log_attention: (batch, keypoints, cells).
        places: (batch, keypoints, 2), the mean of the cells under each attention, from -1 to 1.
        features: (batch, keypoints, width), likewise.
        maps: (batch, maps, cells), further logits for each cell.
    """

    log_attention: Tensor
    places: Tensor
    features: Tensor
    maps: Tensor


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel - 1) // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, BatchNorm(outputs), nn.ReLU(inplace=True))


class KeypointNetwork(nn.Module):
    """A small U-Net on a grid of about 16 cells across. Its coarse level sees the whole scene."""

    centres: Tensor

    def __init__(self, shape: Sequence[int], keypoints: int, maps: int, width: int) -> None:
        super().__init__()
        self.keypoints = keypoints
        self.cell = cell = cell_size(shape)
        self.grid = rows, columns = [math.ceil(side / cell) for side in shape[:2]]
        overlap = cell // 4
        self.stem = nn.Sequential(
            nn.Conv2d(shape[2] + 1, 2 * width, cell + 2 * overlap, stride=cell, padding=overlap),
            nn.ReLU(inplace=True),
            nn.Conv2d(2 * width, width, kernel_size=1),
        )
        # Convolutions alone cannot tell a fixed marker from a thing of the same shape.
        self.places = nn.Parameter(torch.zeros(rows, columns, width))
        self.before = _convolution(width, width)
        self.down = _convolution(width, 2 * width, stride=2)
        self.coarse = nn.ModuleList(_convolution(2 * width, 2 * width, dilation=dilation) for dilation in (1, 2))
        self.whole = nn.Linear(2 * width, 2 * width)
        self.up = nn.Conv2d(2 * width, width, kernel_size=1)
        self.after = _convolution(width, width)
        self.logits = nn.Linear(width, keypoints + maps)
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
        middle = torch.tensor([shape[1], shape[0]]) / 2
        self.register_buffer("centres", ((cells + 0.5) * cell - middle) / middle.max(), persistent=False)

    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self.modules() if isinstance(layer, nn.Conv2d)]

    def forward(self, images: Tensor) -> Sighting:
        _, height, width, _ = images.shape
        maps = against_background(images)
        if height % self.cell or width % self.cell:
            maps = F.pad(maps, (0, -width % self.cell, 0, -height % self.cell))
        maps = self.stem(maps)
        maps = maps + rearrange(self.places, "h w c -> c h w").to(maps.dtype)
        maps = maps + self.before(maps)

        coarse = self.down(maps)
        coarse = coarse + self.coarse[0](coarse)
        coarse = coarse + self.whole(coarse.mean((2, 3)))[..., None, None]
        coarse = coarse + self.coarse[1](coarse)
        maps = maps + F.interpolate(self.up(coarse), self.grid)
        maps = maps + self.after(maps)

        cells = rearrange(maps, "b c h w -> b (h w) c")
        logits = self.logits(cells).transpose(1, 2).float()
        log_attention = logits[:, : self.keypoints].log_softmax(-1)
        attention = log_attention.exp()
        features = (attention @ cells).float()
        with torch.autocast(images.device.type, enabled=False):
            return Sighting(log_attention, attention @ self.centres, features, logits[:, self.keypoints :])
