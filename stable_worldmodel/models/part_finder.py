"""Finds the parts of a scene in frames of one appearance, from pixels alone.

The background is the per-pixel median. Whatever differs from it is grouped by colour into parts, and a part
is described by the moments of its area. These turn smoothly with it and ignore its symmetries.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.models.nn.images import cell_size

MAX_COLORS = 8
HARMONICS = 4
X, Y, RADIUS, FIRST_HARMONIC = range(4)
FEATURES = FIRST_HARMONIC + 2 * HARMONICS
"""Per part: centre x and y, radius, and (real, imaginary) of each harmonic. The longer side spans -1..1."""

_VISIBLE = 12  # levels by which a pixel must differ from the background
_SAME_COLOR = 24
_UNEXPLAINED = 0.03
_PIXELS_SAMPLED = 200_000
_FAINT = 64  # images that span fewer levels hold codes, or are very dark


class Parts(TypedDict):
    """What `find_parts` has found in one camera's frames.

    Attributes:
        palette: the colours of what moves.
        scales: (parts, FEATURES), by which the features are multiplied; 0 leaves one out.
        levels: the lowest and the highest level of faint images, which are stretched to 0..255.
    """

    palette: list[list[float]]
    scales: list[list[float]]
    levels: NotRequired[list[int]]


def background_of(frames: Tensor) -> Tensor:
    return frames.median(0).values


def _stretched(frames: Tensor, levels: Sequence[int] | None) -> Tensor:
    if levels is None:
        return frames
    low, high = levels
    return ((frames.float() - low) * (255 // (high - low))).clamp(0, 255).to(frames.dtype)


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
            change = float(color[c]) - behind[c]
            ray = float(palette[k, c]) - behind[c]
            along += change * ray
            full += ray * ray
            moved += change * change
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
    channels = frames.shape[3]
    colors = frames.reshape(-1, channels)
    behind = np.broadcast_to(background, frames.shape).reshape(-1, channels)
    palette = np.empty((0, channels), np.float32)
    moving = np.flatnonzero(_unexplained(colors, behind, palette))
    sampled = moving[:: 1 + len(moving) // _PIXELS_SAMPLED]
    colors = colors[sampled]
    behind = behind[sampled]

    _, bins = np.unique(colors // 16 @ 16 ** np.arange(channels), return_inverse=True)
    strength = np.linalg.norm(colors.astype(float) - behind, axis=1)
    for _ in range(MAX_COLORS):
        left = _unexplained(colors, behind, palette)
        if left.sum() <= _UNEXPLAINED * len(left):
            break
        strongest = left & (bins == np.bincount(bins[left], strength[left]).argmax())
        palette = np.vstack([palette, np.median(colors[strongest], axis=0).astype(np.float32)])
    return palette


@njit(forceinline=True, error_model="numpy")
def _foreground(
    frame: np.ndarray, background: np.ndarray, palette: np.ndarray, parts: np.ndarray, pixels: np.ndarray
) -> int:
    """Fills `pixels` with the (part, share, row, column) of each that shows a part, and returns their number."""
    height, width, channels = frame.shape
    count = 0
    for row in range(height):
        line = frame[row].ravel()
        line_behind = background[row].ravel()
        differing = 0
        for i in range(len(line)):  # vectorizes, and most rows are all background
            differing |= line[i] ^ line_behind[i]
        if not differing:
            continue
        for column in range(width):
            color = line[column * channels :][:channels]
            behind = line_behind[column * channels :][:channels]
            if _visible(color, behind):
                k, share, _ = _unmix(color, behind, palette)
                pixels[count, 0] = parts[k]
                pixels[count, 1] = share
                pixels[count, 2] = row
                pixels[count, 3] = column
                count += 1
    return count


@njit(forceinline=True, error_model="numpy")
def _moments(pixels: np.ndarray, pixel_size: float, cell: int, features: np.ndarray, areas: np.ndarray) -> None:
    """Adds one frame's foreground pixels to its `features` and `areas`."""
    masses = np.zeros(len(features))
    for i in range(len(pixels)):
        masses[int(pixels[i, 0])] += pixels[i, 1]

    for i in range(len(pixels)):
        part = int(pixels[i, 0])
        row = int(pixels[i, 2])
        column = int(pixels[i, 3])
        weight = pixels[i, 1] / max(masses[part], 1e-6)
        areas[part, row // cell, column // cell] += weight
        features[part, X] += weight * ((column + 0.5) * pixel_size - 1)
        features[part, Y] += weight * ((row + 0.5) * pixel_size - 1)

    for i in range(len(pixels)):
        part = int(pixels[i, 0])
        weight = pixels[i, 1] / max(masses[part], 1e-6)
        x = (pixels[i, 3] + 0.5) * pixel_size - 1 - features[part, X]
        y = (pixels[i, 2] + 0.5) * pixel_size - 1 - features[part, Y]
        offset = complex(x, y)
        square = x**2 + y**2
        features[part, RADIUS] += weight * square
        power = weight * offset
        for h in range(HARMONICS):
            # The offsets themselves average to zero, so the first harmonic is weighted by the squared distance.
            emphasis = square if h == 0 else 1.0
            features[part, FIRST_HARMONIC + 2 * h] += power.real * emphasis
            features[part, FIRST_HARMONIC + 2 * h + 1] += power.imag * emphasis
            power *= offset

    for part in range(len(features)):
        radius = max(np.sqrt(features[part, RADIUS]), 1e-3)
        features[part, RADIUS] = radius
        for h in range(HARMONICS):
            to_length = radius ** (2 if h == 0 else h)
            features[part, FIRST_HARMONIC + 2 * h] /= to_length
            features[part, FIRST_HARMONIC + 2 * h + 1] /= to_length


@kernel
def _measure(
    frames: np.ndarray, background: np.ndarray, palette: np.ndarray, parts: np.ndarray, cell: int, areas: np.ndarray
) -> np.ndarray:
    count, height, width, _ = frames.shape
    features = np.zeros((count, areas.shape[1], FEATURES))
    pixels = np.empty((height * width, 4))
    for n in range(count):
        found = _foreground(frames[n], background, palette, parts, pixels)
        _moments(pixels[:found], 2 / max(height, width), cell, features[n], areas[n])
    return features


def _parts_of(palette: Tensor) -> Tensor:
    """The part of each colour. One that is a shade of an earlier one is the same part, lit differently."""
    direction = F.normalize(palette, dim=1)
    brightness = palette.norm(dim=1)
    shade_of = (direction @ direction.T > 0.998) & (brightness[:, None] > 0.6 * brightness)
    alike = (shade_of & shade_of.T) | torch.eye(len(palette), dtype=torch.bool)
    first = alike.int().argmax(1)
    _, parts = first[first].unique(return_inverse=True)
    return parts


class PartFinder(nn.Module):
    """Measures the parts in canonical frames of `shape`. Its `background` is set before training.

    Attributes:
        kept: which of the (parts * FEATURES) features make the latent.
    """

    background: Tensor
    palette: Tensor
    parts: Tensor
    scales: Tensor
    kept: Tensor

    def __init__(self, shape: Sequence[int], found: Parts) -> None:
        super().__init__()
        self.cell = cell_size(shape)
        self.grid = [-(-side // self.cell) for side in shape[:2]]
        self.levels = found.get("levels")
        self.register_buffer("background", torch.zeros(*shape, dtype=torch.uint8))
        self.register_buffer("palette", torch.tensor(found["palette"]).float(), persistent=False)
        self.register_buffer("parts", _parts_of(self.palette), persistent=False)
        self.register_buffer("scales", torch.tensor(found["scales"]).float(), persistent=False)
        self.register_buffer("kept", self.scales.flatten().nonzero()[:, 0], persistent=False)

    def stretched(self, frames: Tensor) -> Tensor:
        """Faint images with their contrast raised; any others as they are."""
        return _stretched(frames, self.levels)

    def fit_background(self, frames: Tensor) -> None:
        self.background.copy_(background_of(self.stretched(frames)))

    def measure(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Features (frames, parts, FEATURES), and each part's share of area per cell (frames, parts, cells)."""
        areas = np.zeros((len(frames), len(self.scales), *self.grid), np.float32)
        inputs = (self.stretched(frames), self.background, self.palette, self.parts)
        features = _measure(*(values.cpu().contiguous().numpy() for values in inputs), self.cell, areas)
        return torch.as_tensor(features).to(self.scales), torch.as_tensor(areas).to(self.scales).flatten(2)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The kept features, scaled, (frames, latent); and the areas."""
        features, areas = self.measure(frames)
        return (features * self.scales).flatten(1)[:, self.kept], areas


def find_parts(frames: Tensor) -> Parts | None:
    """The parts in a sample of canonical frames; None if nothing moves."""
    low, high = int(frames.min()), int(frames.max())
    levels = [low, high] if 0 < high - low < _FAINT else None
    stretched = _stretched(frames, levels)
    palette = _palette(stretched.numpy(), background_of(stretched).numpy())
    if not len(palette):
        return None

    count = int(_parts_of(torch.as_tensor(palette)).max()) + 1
    found = Parts(palette=palette.tolist(), scales=[[1.0] * FEATURES] * count)
    if levels:
        found["levels"] = levels
    finder = PartFinder(frames.shape[1:], found)
    finder.fit_background(frames)
    features, _ = finder.measure(frames)
    scales = _scales(features, half_pixel=1 / max(frames.shape[1:3]))
    found["scales"] = [[round(scale, 3) for scale in part] for part in scales.tolist()]
    return found


def _scales(features: Tensor, half_pixel: float) -> Tensor:
    """Keep the centres, and the features that exceed half a pixel. Each harmonic gets the size of its part."""
    radius = features[..., RADIUS]
    grows = (radius - radius.median(0).values).abs().quantile(0.75, dim=0) > half_pixel
    lengths = features[..., FIRST_HARMONIC:].unflatten(-1, (-1, 2)).norm(dim=-1)
    shows = lengths.quantile(0.75, dim=0) > half_pixel
    harmonics = radius.mean(0)[:, None] / lengths.square().mean(0).sqrt().clamp(min=1e-6)
    harmonics = torch.where(shows, harmonics, 0).repeat_interleave(2, 1)
    return torch.cat([torch.ones(len(grows), 2), grows[:, None], harmonics], 1)
