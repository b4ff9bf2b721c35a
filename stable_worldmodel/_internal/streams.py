"""Randomness that belongs to an episode.

Every number is a hash of (episode seed, key, draw count, position). A batch of episodes is drawn in one
call, and no episode's numbers depend on which others share the batch.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.settings import Seed, convert

TEST_BIT = 1 << 62
"""Set in the seed of every test episode and of no collected one."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MANTISSA = np.uint64(2**52 - 1)
_ONE = np.float64(1).view(np.uint64)
_BLOCK = 512
_STRIDES = np.arange(_BLOCK, dtype=np.uint64) * _GOLDEN


@lru_cache(maxsize=4096)
def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def episode_seeds(seed: int, indices: Iterable[int], test: bool = False) -> np.ndarray:
    """The seeds of a run's episodes.

    Episode 0 has the run's own seed, so `reset(seed=s)` replays the episode stored with seed `s`.
    """
    seed = convert("seed", seed, Seed)
    if test:
        return np.array([_digest(f"test/{seed}/{i}") % TEST_BIT + TEST_BIT for i in indices], np.int64)
    return np.array([_digest(f"{seed}/{i}") % TEST_BIT if i else seed for i in indices], np.int64)


class SeedCounter:
    """Gymnasium's convention for resets: a seed starts a run, and None takes its next episodes."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = int(np.random.default_rng().integers(TEST_BIT)) if seed is None else seed
        self.taken = 0

    def take(self, count: int, seed: int | None = None) -> np.ndarray:
        run, first = (self.seed, self.taken) if seed is None else (seed, 0)
        seeds = episode_seeds(run, range(first, first + count))
        self.seed, self.taken = run, first + count
        return seeds


class Streams:
    """One random stream per episode for the purpose that `key` names. Draws are (episodes, *shape)."""

    def __init__(self, seeds: ArrayLike, key: str, count: int = 0) -> None:
        self._bases = np.asarray(seeds, np.int64) ^ (_digest(key) >> 1)
        self._count = count

    def __len__(self) -> int:
        return len(self._bases)

    def seek(self, step: int) -> None:
        """Go to the draws that belong to a step, whatever was drawn or skipped before it."""
        self._count = (step + 1) << 24

    def _draw(self, normal: bool, offset: Any, scale: Any, shape: tuple[int, ...]) -> np.ndarray:
        out = np.empty((len(self._bases), *shape))
        self._count += 1
        if isinstance(offset, float) and isinstance(scale, float):
            _fill(out.ravel(), self._bases, self._count, normal, offset, scale)
        else:
            _fill(out.ravel(), self._bases, self._count, normal, 0.0, 1.0)
            out *= scale
            out += offset
        return out

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: tuple[int, ...] = ()) -> np.ndarray:
        return self._draw(False, low, np.subtract(high, low, dtype=float), shape)

    def normal(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, shape: tuple[int, ...] = ()) -> np.ndarray:
        return self._draw(True, mean, std, shape)

    def integers(self, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Whole numbers from `low` to `high`, both included."""
        return np.floor(self.uniform(low, np.add(high, 1.0), shape)).astype(np.int64)


def _ziggurat_edges() -> np.ndarray:
    """Right edges of 256 equal-area layers under exp(-x²/2) (Marsaglia and Tsang, 2000)."""
    tail, area = 3.6541528853610088, 0.00492867323399
    edges = [area / math.exp(-(tail**2) / 2), tail]
    for _ in range(254):
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


@njit(inline="always")
def _mix(bits: np.uint64) -> np.uint64:
    """The SplitMix64 output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@njit(inline="always")
def _unit(bits: np.uint64) -> float:
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@njit(inline="always")
def _signed_unit(bits: np.uint64) -> float:
    """Exactly `2 * _unit(bits) - 1`. It is put together from bits, since AVX2 cannot convert 64-bit integers."""
    one_to_two = np.uint64(bits >> np.uint64(11) & _MANTISSA | _ONE).view(np.float64)
    return float(one_to_two - (1.0 if np.int64(bits) < 0 else 2.0))


@njit(inline="always")
def _normal(bits: np.uint64) -> float:
    while True:
        layer = np.int64(bits & np.uint64(255))
        x = _signed_unit(bits) * _EDGES[layer]
        if abs(x) < _EDGES[layer + 1]:
            return x
        bits = _mix(bits + _GOLDEN)
        while layer == 0:
            beyond = -math.log(1 - _unit(bits)) / _EDGES[1]
            bits = _mix(bits + _GOLDEN)
            if -2 * math.log(1 - _unit(bits)) > beyond**2:
                return math.copysign(_EDGES[1] + beyond, x)
            bits = _mix(bits + _GOLDEN)
        if _HEIGHTS[layer] + _unit(bits) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
            return x
        bits = _mix(bits + _GOLDEN)


@njit(error_model="numpy")
def _fill_normal(block: np.ndarray, start: np.uint64, offset: float, scale: float, words: np.ndarray) -> None:
    """Nearly every draw lies inside its layer. Those are made in loops that vectorize, and the rest again."""
    for j in range(len(block)):
        words[j] = _mix(start + _STRIDES[j])
    for j in range(len(block)):
        layer = words[j] & np.uint64(255)
        x = _signed_unit(words[j]) * _EDGES[layer]
        block[j] = offset + scale * x if abs(x) < _EDGES[layer + np.uint64(1)] else np.nan
    for j in range(len(block)):
        if np.isnan(block[j]):
            block[j] = offset + scale * _normal(words[j])


@kernel
def _fill(out: np.ndarray, bases: np.ndarray, count: int, normal: bool, offset: float, scale: float) -> None:
    size = len(out) // max(len(bases), 1)
    words = np.empty(_BLOCK, np.uint64)
    for i in range(len(bases)):
        base = _mix(_mix(np.uint64(bases[i])) + np.uint64(count) * _GOLDEN)
        row = out[i * size : (i + 1) * size]
        if normal:
            for first in range(0, size, _BLOCK):
                _fill_normal(row[first : first + _BLOCK], base + np.uint64(first) * _GOLDEN, offset, scale, words)
        else:
            for j in range(size):
                row[j] = offset + scale * _unit(_mix(base + np.uint64(j) * _GOLDEN))
