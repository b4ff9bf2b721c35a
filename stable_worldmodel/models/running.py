"""Where a model runs, in what precision, and in batches that do not change its results."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.nn.distributed import widened

_PIXELS_AT_ONCE_ON_CPU = 4 * 128**2
_PIXELS_AT_ONCE_ON_ACCELERATOR = 256 * 128**2
_FRAMES_AT_ONCE = 256


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the best of `cuda`, `mps` and `cpu` that this machine has. No accelerator is set up."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind, numbered, index = str(name).partition(":")
    kind = checks.choose("device", kind, ["auto", *present])
    if kind == "auto":
        kind = next(kind for kind, is_present in present.items() if is_present)
    if not present[kind]:
        raise ValueError(f"The device {kind!r} is not available: torch finds none on this machine.")
    if not numbered:
        return torch.device(kind)
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if not index.isdecimal() or int(index) >= count:
        raise ValueError(f"There is no device {str(name)!r}; those of this machine are numbered 0 to {count - 1}.")
    return torch.device(kind, int(index))


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return major >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_math(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device))


def memory_of(device: torch.device) -> int:
    """The bytes that this process may use on a device, however many are in use."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return memory_limit()


def in_chunks(function: Callable[[np.ndarray], Tensor], count: int, size: int, padded: bool = True) -> Tensor:
    """`function(rows)` over all rows, always `size` at a time; the last chunk repeats a row to fill up.

    Matrix kernels round differently for different batch sizes. With one size, a row's result is its own.
    """
    rows = np.arange(count)
    if padded:
        rows = np.pad(rows, (0, -count % size), mode="edge")
    chunks = [function(rows[first : first + size]) for first in range(0, count, size)]
    return torch.cat(chunks)[:count]


def frames_at_once(model: WorldModel) -> int:
    """How many observations to encode in one call."""
    pixels = _PIXELS_AT_ONCE_ON_CPU if model.device.type == "cpu" else _PIXELS_AT_ONCE_ON_ACCELERATOR
    return min(max(pixels // max(model.spec.pixel_count, 1), 1), _FRAMES_AT_ONCE)


@torch.no_grad()
def encode_arrays(model: WorldModel, observation: Mapping[str, ArrayLike]) -> Tensor:
    """Latents for arrays of (rows, ...)."""
    arrays = {key: np.asarray(observation[key]) for key in model.spec.keys}

    def encode(rows: np.ndarray) -> Tensor:
        entries = {key: _tensor(values[rows], model.device) for key, values in arrays.items()}
        return model.encode(model.resized(entries))

    with fast_math(model.device):
        return widened(in_chunks(encode, count=len(arrays[model.spec.keys[0]]), size=frames_at_once(model)))


def _tensor(values: np.ndarray, device: torch.device) -> Tensor:
    if device.type == "mps" and values.dtype == np.float64:  # which it does not have
        values = values.astype(np.float32)
    return torch.as_tensor(values, device=device)
