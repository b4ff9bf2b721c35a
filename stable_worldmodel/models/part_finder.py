"""Finds the parts of a scene in frames of one look, from pixels alone.

The background is the per-pixel median. Whatever differs from it is grouped by colour into parts, and a part
is described by the moments of its area. These turn smoothly with it and ignore its symmetries.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.compiled import kernel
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


@njit(forceinline=True)
def _visible(color: np.ndarray, behind: np.ndarray) -> bool:
    largest: Any = 0
    for c in range(len(color)):
        largest = max(largest, abs(np.int32(color[c]) - np.int32(behind[c])))
    return largest > _VISIBLE


@njit(forceinline=True, error_model="numpy")
def _unmix(color: np.ndarray, behind: np.ndarray, palette: np.ndarray) -> tuple[int, float, float]:
    """A pixel as a blend of the background and one palette colour: which, its share, and the squared rest."""
    best = 0, 0.0, np.inf
    for k in range(len(palette)):
        along = full = moved = 0.0
        for c in range(len(color)):
            change, ray = float(color[c]) - behind[c], float(palette[k, c]) - behind[c]
            along, full, moved = along + change * ray, full + ray * ray, moved + change * change
        share = min(max(along / max(full, 1.0), 0.0), 1.0)
        rest = moved - share * (2 * along - share * full)
        if rest < best[2]:
            best = k, share, rest
    return best


@kernel
def _unexplained(colors: np.ndarray, behind: np.ndarray, palette: np.ndarray) -> np.ndarray:
    left = np.empty(len(colors), np.bool_)
    for i in range(len(colors)):
        left[i] = _visible(colors[i], behind[i]) and _unmix(colors[i], behind[i], palette)[2] > _SAME_COLOR**2
    return left


def _palette(frames: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Take the strongest colour among the pixels not yet explained, until few are left."""
    colors, behind = (np.broadcast_to(x, frames.shape).reshape(-1, frames.shape[3]) for x in (frames, background))
    palette = np.empty((0, frames.shape[3]), np.float32)
    moving = np.flatnonzero(_unexplained(colors, behind, palette))
    if not len(moving):
        raise ValueError("Nothing moves in the training frames, so there is nothing to learn from them.")
    colors, behind = (values[moving[:: 1 + len(moving) // 200_000]] for values in (colors, behind))
    bins, strength = colors // 16 @ 16 ** np.arange(colors.shape[1]), np.linalg.norm(1.0 * colors - behind, axis=1)
    while len(palette) < MAX_COLORS and (left := _unexplained(colors, behind, palette)).mean() > _UNEXPLAINED:
        strongest = left & (bins == np.bincount(bins[left], strength[left]).argmax())
        palette = np.vstack([palette, np.median(colors[strongest], axis=0).astype(np.float32)])
    return palette


@kernel
def _measure(
    frames: np.ndarray, background: np.ndarray, palette: np.ndarray, parts: np.ndarray, cell: int, areas: np.ndarray
) -> np.ndarray:
    count, height, width, channels = frames.shape
    features, step = np.zeros((count, areas.shape[1], FEATURES)), 2 / max(height, width)
    found = np.empty((height * width, 4))  # part, share, row, column
    for n in range(count):
        size, masses, own = 0, np.zeros(areas.shape[1]), features[n]
        for row in range(height):
            line, behind = frames[n, row].ravel(), background[row].ravel()
            differing = 0
            for i in range(len(line)):  # vectorizes, and most rows are all background
                differing |= line[i] ^ behind[i]
            for column in range(width if differing else 0):
                color, back = line[column * channels :][:channels], behind[column * channels :][:channels]
                if _visible(color, back):
                    k, share, _ = _unmix(color, back, palette)
                    found[size, 0], found[size, 1], found[size, 2], found[size, 3] = parts[k], share, row, column
                    size, masses[parts[k]] = size + 1, masses[parts[k]] + share
        for i in range(size):
            part, row, column = int(found[i, 0]), int(found[i, 2]), int(found[i, 3])
            found[i, 1] /= max(masses[part], 1e-6)
            areas[n, part, row // cell, column // cell] += found[i, 1]
            own[part, 0] += found[i, 1] * ((column + 0.5) * step - 1)
            own[part, 1] += found[i, 1] * ((row + 0.5) * step - 1)
        for i in range(size):
            part = int(found[i, 0])
            z = complex((found[i, 3] + 0.5) * step - 1 - own[part, 0], (found[i, 2] + 0.5) * step - 1 - own[part, 1])
            square, power = z.real**2 + z.imag**2, found[i, 1] * z
            own[part, 2] += found[i, 1] * square
            for h in range(HARMONICS):
                # z itself averages to zero, so the first harmonic is weighted by the squared distance.
                own[part, 3 + 2 * h] += power.real * (square if h == 0 else 1)
                own[part, 4 + 2 * h] += power.imag * (square if h == 0 else 1)
                power *= z
        for part in range(len(own)):
            own[part, 2] = radius = max(np.sqrt(own[part, 2]), 1e-3)
            for h in range(HARMONICS):
                own[part, 3 + 2 * h : 5 + 2 * h] /= radius ** (h or 2)
    return features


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
        colors = torch.as_tensor(_palette(frames.numpy(), background.numpy()))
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
        areas = np.zeros((len(frames), len(self.scales), *self.grid), np.float32)
        pixels, background, palette, parts = (
            values.cpu().contiguous().numpy() for values in (frames, self.background, self.palette, self.parts)
        )
        features = _measure(pixels, background, palette, parts, self.cell, areas)
        return torch.as_tensor(features).to(self.scales), torch.as_tensor(areas).to(self.scales).flatten(2)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The kept features, scaled, (frames, latent); and the areas."""
        features, areas = self.measure(frames)
        return (features * self.scales).flatten(1)[:, self.kept], areas
