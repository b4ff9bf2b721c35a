"""Finds the parts of a scene in frames of one look, from pixels alone.

The background is the per-pixel median. Whatever differs from it is grouped by colour into parts, and a part
is described by the moments of its area. These turn smoothly with it and ignore its symmetries.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.layers import cell_size

MAX_COLORS = 8
HARMONICS = 4
FEATURES = 3 + 2 * HARMONICS
"""Per part: centre x and y, radius, and (real, imaginary) of each harmonic. The longer side spans -1..1."""

_VISIBLE = 12  # levels by which a pixel must differ from the background
_SAME_COLOR = 24
_UNEXPLAINED = 0.03


def background_of(frames: Tensor) -> Tensor:
    return frames.median(0).values


def _foreground(frames: Tensor, background: Tensor) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """The (frame, row, column) of each pixel that differs, its colour, and the colour behind it."""
    _, height, width, channels = frames.shape
    pixels = ((frames ^ background).flatten().nonzero()[:, 0] // channels).unique_consecutive()
    colors = frames.reshape(-1, channels).index_select(0, pixels).float()
    behind = background.view(-1, channels).index_select(0, pixels % (height * width)).float()
    visible = ((colors - behind).abs().amax(1) > _VISIBLE).nonzero()[:, 0]
    pixels, colors, behind = (values.index_select(0, visible) for values in (pixels, colors, behind))
    return (pixels // (height * width), pixels // width % height, pixels % width), colors, behind


def _unmix(colors: Tensor, behind: Tensor, palette: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel as a blend of the background and one part: the part, its share, and what is left over."""
    change, full = (colors - behind)[:, None], palette - behind[:, None]
    shares = ((change * full).sum(-1) / full.square().sum(-1).clamp(min=1)).clamp(0, 1)
    errors, parts = (change - shares[..., None] * full).norm(dim=-1).min(1)
    return parts, shares.gather(1, parts[:, None])[:, 0], errors


def _palette(frames: Tensor, background: Tensor) -> Tensor:
    """Take the strongest colour among the pixels not yet explained, until few are left."""
    _, colors, behind = _foreground(frames, background)
    if not len(colors):
        raise ValueError("Nothing moves in the training frames, so there is nothing to learn from them.")
    every = 1 + len(colors) // 200_000
    colors, behind = colors[::every], behind[::every]
    bins = (colors // 16).long().unique(dim=0, return_inverse=True)[1]
    palette, left = colors[:0], torch.ones_like(bins, dtype=torch.bool)
    while len(palette) < MAX_COLORS and left.float().mean() > _UNEXPLAINED:
        strongest = torch.bincount(bins[left], (colors - behind)[left].norm(dim=-1)).argmax()
        palette = torch.cat([palette, colors[left & (bins == strongest)].median(0).values[None]])
        left = _unmix(colors, behind, palette)[2] > _SAME_COLOR
    return palette


def _parts_of(palette: Tensor) -> Tensor:
    """The part of each colour. One that is a shade of an earlier one is the same part, lit differently."""
    direction, brightness = F.normalize(palette, dim=1), palette.norm(dim=1)
    alike = (direction @ direction.T > 0.998) & (brightness[:, None] > 0.6 * brightness)
    first = ((alike & alike.T) | torch.eye(len(palette), dtype=torch.bool)).int().argmax(1)
    return first[first].unique(return_inverse=True)[1]


class PartFinder(nn.Module):
    """Args: `palette` has the parts' colours; `scales`, (parts, FEATURES), is 0 for features left out."""

    background: Tensor
    palette: Tensor
    parts: Tensor
    scales: Tensor
    kept: Tensor

    def __init__(self, shape: Sequence[int], palette: Any, scales: Any) -> None:
        super().__init__()
        self.cell = cell_size(shape)
        self.grid = [-(-side // self.cell) for side in shape[:2]]
        self.register_buffer("background", torch.zeros(*shape, dtype=torch.uint8))
        self.register_buffer("palette", torch.tensor(palette).float(), persistent=False)
        self.register_buffer("parts", _parts_of(self.palette), persistent=False)
        self.register_buffer("scales", torch.tensor(scales).float(), persistent=False)
        self.register_buffer("kept", self.scales.flatten().nonzero()[:, 0], persistent=False)

    @classmethod
    def survey(cls, frames: Tensor) -> dict[str, Any]:
        """The palette, and scales that keep the features that exceed half a pixel and give each a part's size."""
        background = background_of(frames)
        colors = _palette(frames, background)
        palette, parts = colors.tolist(), int(_parts_of(colors).max()) + 1
        finder = cls(frames.shape[1:], palette, [[1.0] * FEATURES] * parts)
        finder.background = background
        features = finder.measure(frames)[0]
        half_pixel, radius = 1 / max(frames.shape[1:3]), features[..., 2]
        lengths = features[..., 3:].unflatten(-1, (-1, 2)).norm(dim=-1)
        scales = radius.mean(0)[:, None] / lengths.square().mean(0).sqrt().clamp(min=1e-6)
        scales = torch.where(lengths.quantile(0.75, dim=0) > half_pixel, scales, 0).repeat_interleave(2, 1)
        grows = (radius - radius.median(0).values).abs().quantile(0.75, dim=0) > half_pixel
        scales = torch.cat([torch.ones_like(scales[:, :2]), grows[:, None], scales], 1)
        return {
            "palette": palette,
            "scales": [[round(scale, 3) for scale in part] for part in scales.tolist()],
        }

    def measure(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Features (frames, parts, FEATURES), and each part's share of area per cell (frames, parts, cells)."""
        (frame, row, column), colors, behind = _foreground(frames, self.background)
        color, share, _ = _unmix(colors, behind, self.palette)
        count, cells = len(frames) * len(self.scales), self.grid[0] * self.grid[1]
        owner = frame * len(self.scales) + self.parts[color]
        weight = share / share.new_zeros(count).index_add_(0, owner, share).clamp(min=1e-6)[owner]

        def mean(values: Tensor) -> Tensor:
            return values.new_zeros(len(values), count).index_add_(1, owner, values * weight).T

        points = (torch.stack([column, row]) + 0.5) * (2 / max(frames.shape[1:3])) - 1
        centre = mean(points)
        z = torch.complex(*(points - centre.T[:, owner]))
        square = z.real.square() + z.imag.square()
        radius = mean(square[None]).sqrt().clamp(min=1e-3)
        # z itself averages to zero, so the first harmonic is weighted by the squared distance.
        powers = torch.view_as_real(torch.stack([square * z, z * z, z * z * z, z * z * z * z]))
        harmonics = mean(powers.transpose(1, 2).flatten(0, 1)) / radius ** radius.new_tensor([2, 2, 1, 1, 2, 2, 3, 3])
        cell = owner * cells + row // self.cell * self.grid[1] + column // self.cell
        areas = weight.new_zeros(count * cells).index_add_(0, cell, weight)
        features = torch.cat([centre, radius, harmonics], 1).view(len(frames), -1, FEATURES)
        return features, areas.view(len(frames), -1, cells)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The kept features, scaled, (frames, latent); and the areas."""
        features, areas = self.measure(frames)
        return (features * self.scales).flatten(1)[:, self.kept], areas
