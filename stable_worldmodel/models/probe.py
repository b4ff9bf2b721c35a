"""Reads the true state off a latent, so that the predictions of any model are scored in the same units."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.nn.normalizers import Whitener

_LINEAR_RIDGE = 1e-4
_FEATURE_RIDGE = 1.0
_MARGIN = 0.1


class Probe(nn.Module):
    """Ridge regression on a latent and on random features of it. It is fitted after training, and never plans.

    A regression says nothing about latents far from those that it was fitted to. So its readings are held
    within the range of the fitted states, widened by a tenth at each end.
    """

    directions: Tensor
    weights: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, latent_size: int, outputs: int, features: int = 384) -> None:
        super().__init__()
        self.whiten = Whitener(latent_size)
        linear = self.whiten.size + 1
        self.register_buffer("directions", torch.randn(linear, features) / self.whiten.size**0.5)
        self.register_buffer("weights", torch.zeros(linear + features, outputs))
        self.register_buffer("low", torch.full((outputs,), -torch.inf))
        self.register_buffer("high", torch.full((outputs,), torch.inf))

    @property
    def bounded(self) -> bool:
        """False for the probes of folder format 1, which do not know the range of their states."""
        return bool(self.high.isfinite().all())

    def _features(self, latents: Tensor) -> Tensor:
        linear = F.pad(self.whiten(latents), (0, 1), value=1.0)
        return torch.cat([linear, torch.tanh(linear @ self.directions)], -1)

    def fit(self, latents: Tensor, states: Tensor) -> None:
        """From (rows, latent) and (rows, outputs)."""
        self.whiten.fit(latents)
        features = self._features(latents).cpu().double()  # not every accelerator has float64
        ridge = torch.full_like(features[0], _FEATURE_RIDGE)
        ridge[: self.whiten.size + 1] = _LINEAR_RIDGE
        weights = torch.linalg.solve(features.T @ features + ridge.diag(), features.T @ states.cpu().double())
        self.weights.copy_(weights.float())

        low, high = states.aminmax(dim=0)
        self.low.copy_(low - _MARGIN * (high - low))
        self.high.copy_(high + _MARGIN * (high - low))

    def forward(self, latents: Tensor) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return (self._features(latents) @ self.weights).clamp(self.low, self.high)
