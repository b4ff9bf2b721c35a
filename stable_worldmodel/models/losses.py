"""Loss terms that the models share. Statistics over the batch use float32 and every rank's rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel.models.layers import gathered


def sigreg(latents: Tensor, directions: int = 1024, knots: int = 17) -> Tensor:
    """How far each frame's latents, (batch, frames, size), are from N(0, I) (LeJEPA, arXiv 2511.08544).

    The Epps-Pulley statistic of random projections; about 1.05 for Gaussian input.
    """
    with torch.autocast(latents.device.type, enabled=False):
        latents = gathered(latents.float())
        axes = F.normalize(torch.randn(latents.shape[-1], directions, device=latents.device), dim=0)
        t = torch.linspace(0, 3, knots, device=latents.device)
        gaussian = torch.exp(-t.square() / 2)
        weights = gaussian * torch.where((t == 0) | (t == 3), 1, 2) * 3 / (knots - 1)
        phases = (latents @ axes)[..., None] * t
        error = (phases.cos().mean(0) - gaussian).square() + phases.sin().mean(0).square()
        return len(latents) * (error @ weights).mean()


def variance_hinge(latents: Tensor, dim: int) -> Tensor:
    return F.relu(1 - (gathered(latents.float()).var(dim) + 1e-4).sqrt()).mean()


def covariance(latents: Tensor) -> Tensor:
    """The mean squared off-diagonal covariance over the batch, per frame of (batch, frames, size)."""
    with torch.autocast(latents.device.type, enabled=False):
        latents = gathered(latents.float())
        centred, size = latents - latents.mean(0), latents.shape[-1]
        squares = (torch.einsum("bti,btj->tij", centred, centred) / (len(latents) - 1)).square()
        return (squares.sum((1, 2)) - squares.diagonal(dim1=1, dim2=2).sum(1)).mean() / (size * (size - 1))


def symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def two_hot_loss(logits: Tensor, target: Tensor, reach: float = 10) -> Tensor:
    """Cross-entropy to symlog(target), split between the two nearest of bins that span ±`reach`."""
    bins = torch.arange(logits.shape[-1], device=logits.device)
    at = (symlog(target).clamp(-reach, reach) + reach) / (2 * reach) * (len(bins) - 1)
    return -(F.relu(1 - (at[..., None] - bins).abs()) * logits.float().log_softmax(-1)).sum(-1)


def two_hot_value(logits: Tensor, reach: float = 10) -> Tensor:
    mean = (logits.float().softmax(-1) * torch.linspace(-reach, reach, logits.shape[-1], device=logits.device)).sum(-1)
    return mean.sign() * mean.abs().expm1()
