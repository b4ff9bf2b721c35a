"""Whole episodes under a policy, as rows and columns."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import ACTIONS, CLEAN, Arrays, Episodes, holds_images, scene_of
from stable_worldmodel.policy import BasePolicy
from stable_worldmodel.shifts import Pipeline
from stable_worldmodel.world.lockstep import Lockstep


@dataclass(frozen=True)
class FramePlan:
    """When a rollout draws.

    Attributes:
        stores_live: the episodes hold the frames drawn while stepping; otherwise these are drawn when they are read.
        draw_every: while stepping, frames are drawn at multiples of this many steps. 0 is never.
    """

    stores_live: bool
    draw_every: int

    @classmethod
    def of(cls, env: BatchEnv, pipeline: Pipeline, policy: BasePolicy, pixels: bool, stride: int) -> FramePlan:
        """`pixels` says whether the caller wants frames, and `stride` at the multiples of which step it reads them."""
        image_keys = {*env.views, *env.goal_images.values()}
        read_every = policy.looks_every if policy.reads_pixels else 0
        can_redraw = isinstance(env, Simulator) and pipeline.keys.isdisjoint(image_keys)
        stores_live = pixels and (read_every == 1 or not can_redraw)
        stored_every = stride if stores_live else 0
        draw_every = math.gcd(stored_every, read_every)
        if draw_every and not pipeline.remembers.isdisjoint(image_keys):
            draw_every = 1
        return cls(stores_live, draw_every)


def ask(policy: BasePolicy, batch: Lockstep) -> np.ndarray:
    """The policy's next actions. One that is not portable may write into what it is given."""
    info = batch.truth | batch.shown
    return policy.get_action(info if policy.portable else copies(info))


def copies(arrays: Arrays) -> Arrays:
    return {key: values.copy() for key, values in arrays.items()}


def play(batch: Lockstep, policy: BasePolicy, count: int, plan: FramePlan, stride: int) -> Episodes:
    """Run a batch, just reset, until its first `count` episodes have ended."""
    policy.reset(batch.progress["seed"].copy())
    left_out = list(batch.goal_frames) if plan.stores_live else batch.image_keys  # states and factors give them back
    steps = [_row(batch, left_out)]
    while not batch.done[:count].all():
        batch.step(ask(policy, batch))
        steps.append(_row(batch, left_out))

    lengths = batch.progress["step_idx"][:count] + 1
    episodes = Episodes.from_steps(steps, lengths, lazy=batch.image_keys if stride > 1 else ())
    for name in episodes.columns.keys() & ACTIONS:
        # An info has the action that led to it, a row the one that leaves it. Row 0's padding moves last.
        episodes.columns[name] = np.roll(episodes.columns[name][:], -1, axis=0)
    return replace(episodes, diverged=batch.diverged[:count])


def _row(batch: Lockstep, left_out: list[str]) -> Arrays:
    row = batch.truth | batch.shown
    for key in batch.pipeline.keys:
        if key in batch.clean and not holds_images(batch.clean[key]):
            row[CLEAN + key] = batch.clean[key]
    for key in left_out:
        del row[key]
    return row


def with_lazy_frames(episodes: Episodes, env: Simulator, shape: tuple[int, int]) -> Episodes:
    """The episodes with a column for each of the env's views, drawn from their states as it is read."""
    columns = episodes.columns
    states = columns.get(CLEAN + "sim_state", columns["sim_state"])[:]
    scene = scene_of(columns)
    frames = {column: env.lazy_frames(states, scene, shape, view) for column, view in env.views.items()}
    return replace(episodes, columns={**columns, **frames})
