"""The usual optimizer of a stage, and several optimizers as one."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.optim import Optimizer

from stable_worldmodel.models import Stage
from stable_worldmodel.trainers.muon import Muon

WARMUP_SHARE = 0.03
DECAY_SHARE = 0.7


def usual_optimizer(parameters: Sequence[nn.Parameter], stage: Stage, steps: int, fused: bool) -> OptimizerLRScheduler:
    """AdamW, and Muon for a stage's `orthogonal` weights. The rate rises, holds, and falls to zero at `steps`."""
    of_muon = set(stage.orthogonal)
    orthogonal = [weights for weights in parameters if weights in of_muon]
    matrices = [weights for weights in parameters if weights.ndim > 1 and weights not in of_muon]
    others = [weights for weights in parameters if weights.ndim <= 1]
    optimizer: Optimizer = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": stage.weight_decay}, {"params": others, "weight_decay": 0.0}],
        lr=stage.learning_rate,
        betas=(0.9, 0.98),
        fused=fused,
    )
    if orthogonal:
        optimizer = JointOptimizer([optimizer, Muon(orthogonal, stage.learning_rate, stage.weight_decay)])

    def share_of_peak(step: int) -> float:
        rising = (step + 1) / (WARMUP_SHARE * steps)
        falling = max(1 - step / steps, 0) / DECAY_SHARE
        return min(rising, 1, falling)

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class JointOptimizer(Optimizer):
    """Several optimizers that step on the gradient of one loss.

    Lightning keeps accumulation, clipping and its count of steps only for a single optimizer.
    """

    def __init__(self, members: Sequence[Optimizer]) -> None:
        self.members = list(members)
        super().__init__([group for member in members for group in member.param_groups], defaults={})

    def __eq__(self, other: object) -> bool:
        """It stands for each member, since Lightning looks for a scheduler's optimizer among those it was given."""
        return other is self or any(other is member for member in self.members)

    __hash__ = object.__hash__

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for member in self.members:
            member.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"members": [member.state_dict() for member in self.members]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for member, state in zip(self.members, state_dict["members"], strict=True):
            member.load_state_dict(state)
        self.param_groups = [group for member in self.members for group in member.param_groups]


def as_one_optimizer(configured: Any) -> Any:
    """Anything that Lightning's `configure_optimizers` may return, with its optimizers joined if there are several."""
    if not isinstance(configured, list | tuple):
        return configured
    if isinstance(configured[0], list | tuple):
        optimizers, schedulers = configured
    elif isinstance(configured[0], dict):
        optimizers = [entry["optimizer"] for entry in configured]
        schedulers = [entry["lr_scheduler"] for entry in configured if "lr_scheduler" in entry]
    else:
        optimizers, schedulers = configured, []
    if len(optimizers) == 1:
        return configured
    return [JointOptimizer(optimizers)], list(schedulers)
