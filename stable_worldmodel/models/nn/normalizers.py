"""Fitted changes of units. Their statistics are buffers, so they travel with the weights."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn


class Normalizer(nn.Module):
    """Gives each of `size` numbers zero mean and unit variance."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def set(self, mean: Tensor | ArrayLike, std: Tensor | ArrayLike) -> None:
        self.mean.copy_(torch.as_tensor(mean, dtype=torch.float32))
        self.std.copy_(torch.as_tensor(std, dtype=torch.float32))

    def fit(self, rows: Tensor) -> None:
        rows = rows.flatten(0, -2)
        std = rows.std(0, correction=0)
        self.set(rows.mean(0), torch.where(std > 1e-6, std, 1))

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
        rows = rows.flatten(0, -2).cpu().double()  # not every accelerator has float64
        self.mean.copy_(rows.mean(0).float())
        centred = rows - self.mean.cpu()
        _, singular_values, axes = torch.svd_lowrank(centred, q=min(self.size, len(rows)), niter=4)
        variance = singular_values.square() / len(rows)
        std = (variance + 0.01 * variance.mean() + 1e-12).sqrt()
        self.axes[:, : len(std)].copy_((axes / std).float())

    def forward(self, latents: Tensor) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return (latents.float() - self.mean) @ self.axes
