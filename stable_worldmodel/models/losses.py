"""Loss terms that the models share. Statistics over the batch use float32 and every rank's rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel.models.nn.distributed import gathered


def sigreg(latents: Tensor, directions: int = 1024, knots: int = 17) -> Tensor:
    """How far each frame's latents, (batch, frames, size), are from N(0, I) (LeJEPA, arXiv 2511.08544).

    The Epps-Pulley statistic of random projections; about 1.05 for Gaussian input.
    """
    with torch.autocast(latents.device.type, enabled=False):
        latents = gathered(latents.float())
        axes = F.normalize(torch.randn(latents.shape[-1], directions, device=latents.device), dim=0)
        t = torch.linspace(0, 3, knots, device=latents.device)
        gaussian = torch.exp(-t.square() / 2)
        is_end = (t == 0) | (t == 3)
        weights = gaussian * torch.where(is_end, 1, 2) * 3 / (knots - 1)  # the trapezoid rule over -3..3
        phases = (latents @ axes)[..., None] * t
        error = (phases.cos().mean(0) - gaussian).square() + phases.sin().mean(0).square()
        return len(latents) * (error @ weights).mean()


def variance_hinge(latents: Tensor, dim: int) -> Tensor:
    """By how much the standard deviation along `dim` falls short of 1."""
    std = (gathered(latents.float()).var(dim) + 1e-4).sqrt()
    return F.relu(1 - std).mean()


def unexplained(targets: Tensor, inputs: Tensor, ridge: float = 0.01) -> Tensor:
    """The mean squared error that the best linear map from `inputs` leaves. Both are (batch, frames, size)."""
    pairs = gathered(torch.cat([targets, inputs], -1).float()).flatten(0, 1)
    targets, inputs = pairs.split([targets.shape[-1], inputs.shape[-1]], -1)
    with torch.autocast(inputs.device.type, enabled=False):
        gram = inputs.T @ inputs + ridge * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
        weights = torch.linalg.solve_ex(gram, inputs.T @ targets).result
        return F.mse_loss(inputs @ weights, targets)


def covariance(latents: Tensor) -> Tensor:
    """The mean squared off-diagonal covariance over the batch, per frame of (batch, frames, size)."""
    with torch.autocast(latents.device.type, enabled=False):
        latents = gathered(latents.float())
        size = latents.shape[-1]
        centred = latents - latents.mean(0)
        squares = (torch.einsum("bti,btj->tij", centred, centred) / (len(latents) - 1)).square()
        off_diagonal = squares.sum((1, 2)) - squares.diagonal(dim1=1, dim2=2).sum(1)
        return off_diagonal.mean() / max(size * (size - 1), 1)


def expectile(differences: Tensor, level: float) -> Tensor:
    """The squared differences, with weight `level` where they are positive and 1 - `level` elsewhere."""
    return torch.where(differences > 0, level, 1 - level) * differences.square()


def symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def symexp(values: Tensor) -> Tensor:
    return values.sign() * values.abs().expm1()


def _two_hot_cross_entropy(logits: Tensor, position: Tensor) -> Tensor:
    """To a target that is split between the two bins either side of a fractional bin number."""
    numbers = torch.arange(logits.shape[-1], device=logits.device)
    target = F.relu(1 - (position[..., None] - numbers).abs())
    return -(target * logits.float().log_softmax(-1)).sum(-1)


def _symlog_bins(logits: Tensor, reach: float) -> Tensor:
    return torch.linspace(-reach, reach, logits.shape[-1], device=logits.device)


def _symlog_position(target: Tensor, bins: int, reach: float) -> Tensor:
    return (symlog(target).clamp(-reach, reach) + reach) / (2 * reach) * (bins - 1)


def two_hot_loss(logits: Tensor, target: Tensor, reach: float = 10) -> Tensor:
    """TD-MPC2's regression: cross-entropy to symlog(target), between two of the bins that span ±`reach`."""
    return _two_hot_cross_entropy(logits, _symlog_position(target, logits.shape[-1], reach))


def two_hot_value(logits: Tensor, reach: float = 10) -> Tensor:
    """What `two_hot_loss` has learned: the mean is taken in symlog space."""
    return symexp((logits.float().softmax(-1) * _symlog_bins(logits, reach)).sum(-1))


def symexp_two_hot_loss(logits: Tensor, target: Tensor, reach: float = 20) -> Tensor:
    """DreamerV3's regression: the bins lie at the symexp of an even grid, and the target is split in its own units."""
    bins = symexp(_symlog_bins(logits, reach))
    below = _symlog_position(target, len(bins), reach).long().clamp(max=len(bins) - 2)
    share_above = (target - bins[below]) / (bins[below + 1] - bins[below])
    return _two_hot_cross_entropy(logits, below + share_above.clamp(0, 1))


def symexp_two_hot_value(logits: Tensor, reach: float = 20) -> Tensor:
    """What `symexp_two_hot_loss` has learned: the mean in the target's own units. It takes an odd number of bins.

    The outer bins are huge, so each is first set against its mirror image, with which it cancels.
    """
    half = logits.shape[-1] // 2
    probabilities = logits.float().softmax(-1)
    surplus = probabilities[..., -half:] - probabilities[..., :half].flip(-1)
    return (surplus * symexp(_symlog_bins(logits, reach)[-half:])).sum(-1)
