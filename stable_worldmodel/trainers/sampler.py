"""From clip numbers to the batch that `WorldModel.loss` takes."""

import zlib
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.data.clips import Clips
from stable_worldmodel.episode import Arrays
from stable_worldmodel.models import Spec, Stage, canonical_key
from stable_worldmodel.trainers.appearance import Recorded
from stable_worldmodel.trainers.source import Source, SplitName

SEED_LIMIT = 2**61


@dataclass(frozen=True)
class ClipLayout:
    """What the clips of a batch hold. The fields mean what they do in a `Stage`."""

    frames: int
    padding: int = 0
    canonical: bool = False
    cached: bool = False
    restyle_per: Literal["frame", "clip"] = "frame"
    masks: bool = False
    goal_reach: int = 0
    segments: bool = False
    near_goal: float = 0.0

    @classmethod
    def of(cls, stage: Stage) -> ClipLayout:
        return cls(**{field.name: getattr(stage, field.name) for field in fields(cls)})

    @property
    def observed_frames(self) -> int:
        """With the goal's."""
        return self.frames + 1 if self.goal_reach else self.frames


class ClipSampler:
    """Makes batches. One depends only on its clips' numbers and seeds, so any thread or process may make it.

    Attributes:
        latents: for cached layouts, a latent for each row of a split's first episodes.
    """

    def __init__(self, source: Source, spec: Spec, appearance: Recorded, seed: int) -> None:
        self.source = source
        self.spec = spec
        self.appearance = appearance
        self.seed = seed
        self.latents: dict[SplitName, np.ndarray] = {}
        padded = source.whole.recording.padded if source.whole.recording else ()
        # An imported column may lack each episode's last row. Clips then end before it.
        self._rows_lacking = 1 if any(name in padded for name in [*spec.keys, source.state_column]) else 0

    def generator(self, *purpose: str | int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])

    def clips(self, layout: ClipLayout, split: SplitName) -> Clips:
        """All clips of a split. None crosses an episode's end."""
        episodes = self.source.splits[split]
        lengths = episodes.lengths - self._rows_lacking
        if layout.cached and split in self.latents:
            lengths[episodes.offsets >= len(self.latents[split])] = 0
        frameskip = self.spec.frameskip
        span = (layout.frames - 1) * frameskip + 1
        clips = Clips(lengths, span=span, lead=layout.padding * frameskip, offsets=episodes.offsets)
        if not len(clips):
            steps = (layout.frames - 1 - layout.padding) * frameskip
            raise ValueError(
                f"No {split} episode has the {steps} steps that a clip of {layout.frames} frames needs at frameskip "
                f"{frameskip}; the longest has {lengths.max() - 1}. Lower the frameskip or collect longer episodes."
            )
        return clips

    def sample(self, layout: ClipLayout, size: int, split: SplitName = "train", draw: int = 0) -> dict[str, Tensor]:
        """Random clips. The same `draw` gives the same ones."""
        clips = self.clips(layout, split)
        generator = self.generator("sample", split, draw)
        numbers = generator.integers(len(clips), size=size)
        return self.batch(layout, split, clips, numbers, seeds=generator.integers(SEED_LIMIT, size=size))

    def batch(
        self, layout: ClipLayout, split: SplitName, clips: Clips, numbers: np.ndarray, seeds: np.ndarray
    ) -> dict[str, Tensor]:
        """The clips with these numbers. A clip's frames take their appearance from its seed and those after it.

        The entry `rows`, (clips, frames), says where in the split the frames are.
        """
        every_row = clips.rows(numbers)
        rows = np.ascontiguousarray(every_row[:, :: self.spec.frameskip])
        batch = self._transitions(split, every_row)
        if layout.goal_reach:
            starts = rows[:, layout.padding]
            batch["goal_steps"] = self._steps_to_goal(split, starts, layout.goal_reach, seeds)
            rows = np.column_stack([rows, starts + batch["goal_steps"]])
        batch["rows"] = rows
        for key, values in self._frames(layout, split, rows, seeds).items():
            batch[key] = values.reshape(*rows.shape, *values.shape[1:])
        return {key: torch.from_numpy(values) for key, values in batch.items()}

    def _frames(self, layout: ClipLayout, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        """The entries that have a value for each frame, with all clips' frames end to end."""
        clips, frames = rows.shape
        rows = rows.ravel()
        if layout.cached:
            entries = {"latent": self.latents[split].take(rows, axis=0)}
        else:
            frame_seeds = seeds.repeat(frames)
            if layout.restyle_per == "frame":
                frame_seeds += np.tile(np.arange(frames), clips)
            entries = self.observations(split, rows, frame_seeds)
            if layout.canonical:
                entries |= self.canonical_images(split, rows)
        if layout.masks:
            entries |= self.appearance.masks_and_depths(split, rows)
        if layout.segments:
            entries |= self.appearance.segments(split, rows)
        if layout.near_goal:
            self._move_near_goal(entries, split, rows, seeds, layout.near_goal)
        return entries

    def _move_near_goal(
        self, entries: Arrays, split: SplitName, rows: np.ndarray, seeds: np.ndarray, share: float
    ) -> None:
        moved = np.flatnonzero(Streams(seeds, "is_near_goal").uniform() < share)
        if len(moved):
            for key, values in self.appearance.near_goal(split, rows[moved], seeds[moved]).items():
                entries[key][moved] = values

    def _steps_to_goal(self, split: SplitName, starts: np.ndarray, reach: int, seeds: np.ndarray) -> np.ndarray:
        """From 1 to `reach`, log-uniformly, but not past the episode's end."""
        episodes = self.source.splits[split]
        last_rows = episodes.offsets + episodes.lengths - 1 - self._rows_lacking
        steps_left = last_rows[np.searchsorted(last_rows, starts)] - starts
        steps = (reach + 1) ** Streams(seeds, "goal").uniform()
        return np.minimum(steps.astype(np.int64), steps_left)

    def _transitions(self, split: SplitName, every_row: np.ndarray) -> Arrays:
        """What happens between the frames: blocks of actions, and the sums of their rewards and terminations."""
        episodes = self.source.splits[split]
        departures = every_row[:, :-1]
        arrivals = every_row[:, 1:]
        is_padding = np.nonzero(departures == arrivals)  # before its episode, a clip stays at the first row
        blocks = (len(every_row), departures.shape[1] // self.spec.frameskip)

        actions = self.spec.action_vectors(episodes.read("action", departures)).astype(np.float32)
        actions[is_padding] = 0
        transitions = {"action": actions.reshape(*blocks, self.spec.block_size)}
        for name in ("reward", "terminated"):
            per_step = np.zeros(arrivals.shape, np.float32)
            if name in self.source.columns:
                per_step[:] = episodes.read(name, arrivals).reshape(arrivals.shape)
            per_step[is_padding] = 0
            # `sum` is slow along a short axis.
            transitions[name] = np.einsum("cbs->cb", per_step.reshape(*blocks, self.spec.frameskip))
        return transitions

    def observations(self, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        return self.vectors(split, rows) | self.appearance.shown(split, rows, seeds)

    def vectors(self, split: SplitName, rows: np.ndarray) -> Arrays:
        return {key: self.source.splits[split].read(key, rows).astype(np.float32) for key in self.spec.vectors}

    def canonical_images(self, split: SplitName, rows: np.ndarray) -> Arrays:
        return {canonical_key(key): frames for key, frames in self.appearance.canonical(split, rows).items()}
