"""What a model asks of its training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

Batch = Mapping[str, Tensor]
"""Clips in raw units: observation entries as (batch, frames, ...), images channels last; and, between the
frames, `action` (batch, frames - 1, block size), `reward` and `terminated` (batch, frames - 1)."""

Losses = dict[str, Tensor]
"""Named, already weighted terms. Their sum is minimized."""


@dataclass(frozen=True)
class Stage:
    """One stage of training: a loss, the modules that it trains, and the clips that it needs.

    Attributes:
        trained: all other modules are frozen and in eval mode.
        frames: the clip length.
        padding: how many of a clip's frames may precede its episode. They repeat the first, with zero actions.
        canonical: clips also hold each image in the env's default appearance, under its `canonical_key`.
        masks: clips also hold `mask.<image>` and `depth.<image>`, (batch, frames, height, width), in the default
            appearance, wherever a simulator can draw them.
        segments: clips also hold what the renderer says of the rigid things in each image, in the default
            appearance, under `segment_keys`; nothing where no simulator can draw them.
        near_goal: for clips of one frame with segments, the share whose images and segments show the scene moved
            near the task's goal, where a simulator can move it.
        goal_reach: if not 0, observations have one more frame at their end: a goal, up to this many env steps
            after the clip's first real frame. `goal_steps`, (batch,), says how many.
        cached: clips hold `latent`, computed once per row by the model's `cache`, instead of observations.
        restyle_per: whether every `frame` gets an appearance of its own, or all frames of a `clip` share one.
        prepare: called with one large batch before the first step.
        optimizer: from the trained parameters to what Lightning's `configure_optimizers` may return.
            By default AdamW with `learning_rate` and `weight_decay`, under the trainer's schedule.
        orthogonal: the hidden weight matrices that the default optimizer moves by Muon instead.
    """

    name: str
    loss: Callable[[Batch], Losses]
    trained: Sequence[nn.Module]
    steps: int = 2000
    frames: int = 4
    batch_size: int = 64
    learning_rate: float = 2e-3
    weight_decay: float = 1e-3
    padding: int = 0
    canonical: bool = False
    masks: bool = False
    goal_reach: int = 0
    cached: bool = False
    restyle_per: Literal["frame", "clip"] = "frame"
    prepare: Callable[[Batch], None] | None = None
    optimizer: Callable[[list[nn.Parameter]], Any] | None = None
    segments: bool = False
    orthogonal: Sequence[Tensor] = ()
    near_goal: float = 0.0

    def __post_init__(self) -> None:
        if self.near_goal and (self.frames > 1 or self.goal_reach or self.cached or not self.segments):
            raise ValueError("near_goal is for stages that learn from single frames and their segments.")
