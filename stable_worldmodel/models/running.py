"""Where a model runs, in what precision, and in batches that do not change its results."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel._internal import checks
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.layers import widened


def choose_device(name: str | torch.device = "auto") -> torch.device:
    if str(name).casefold() == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    available = ["cpu", *["cuda"] * torch.cuda.is_available()]
    return torch.device(checks.choose("device", kind, available) + (f":{int(index)}" if index else ""))


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_math(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device))


def in_chunks(function: Callable[[np.ndarray], Tensor], count: int, size: int) -> Tensor:
    """`function(rows)` over all rows, always `size` at a time; the last chunk repeats rows to fill up.

    Matrix kernels round differently for different batch sizes. With one size, a row's result is its own.
    """
    chunks = [function(np.arange(first, first + size).clip(max=count - 1)) for first in range(0, count, size)]
    return torch.cat(chunks)[:count]


def frames_at_once(model: WorldModel) -> int:
    if not model.spec.image:
        return 256
    return max(1, (4 if model.device.type == "cpu" else 256) * 128**2 // int(np.prod(model.spec.image_shape[:2])))


@torch.no_grad()
def encode_arrays(model: WorldModel, observation: Mapping[str, Any]) -> Tensor:
    """Latents for arrays of (rows, ...)."""
    arrays = {key: np.asarray(observation[key]) for key in model.spec.keys}

    def encode(rows: np.ndarray) -> Tensor:
        return model.encode({key: torch.as_tensor(values[rows], device=model.device) for key, values in arrays.items()})

    with fast_math(model.device):
        return widened(in_chunks(encode, len(arrays[model.spec.keys[0]]), frames_at_once(model)))
