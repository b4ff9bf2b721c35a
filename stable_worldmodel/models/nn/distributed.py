"""Batch statistics that are the same on one process and on many. Ranks hold equal shares of a batch."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


def widened(values: Tensor) -> Tensor:
    """In at least float32, whatever autocast made of them."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        total = gradients[0].clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def _is_shared(rows: Tensor) -> bool:
    """Whether the rows are one rank's share of a training batch."""
    return rows.requires_grad and dist.is_initialized() and dist.get_world_size() > 1


def gathered(rows: Tensor) -> Tensor:
    """The rows of all ranks, so that a batch statistic is the one that a single process would compute."""
    return _Gather.apply(rows.contiguous()) if _is_shared(rows) else rows


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """For vectors and feature maps, over the batch of all ranks. Ranks exchange only means and variances.

    Unlike torch's SyncBatchNorm, it works on any backend, the CPU included.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def _check_input_dim(self, rows: Tensor) -> None:
        """Vectors and feature maps are both fine."""

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and _is_shared(rows)):
            return super().forward(rows)
        values = widened(rows)
        mean, variance = self._moments(values)
        self._track(mean, variance, count=dist.get_world_size() * rows.numel() // self.num_features)

        scale = self.weight * torch.rsqrt(variance + self.eps)
        shift = self.bias - mean * scale
        per_channel = [-1] + [1] * (rows.ndim - 2)
        return torch.addcmul(shift.view(per_channel), values, scale.view(per_channel)).to(rows.dtype)

    def _moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        own_variance, own_mean = torch.var_mean(values, dim=[0, *range(2, values.ndim)], correction=0)
        means, variances = gathered(torch.stack([own_mean, own_variance])[None]).unbind(1)
        return means.mean(0), variances.mean(0) + means.var(0, correction=0)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, count: int) -> None:
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        self.num_batches_tracked += 1
