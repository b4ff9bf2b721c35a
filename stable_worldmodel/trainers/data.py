"""The data module. A batch is a pure function of (seed, stage, step), which makes resuming exact."""

import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import lightning as L
import numpy as np
import torch
from torch import Tensor

from stable_worldmodel._internal.parallel import in_order
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.models import Spec, Stage, WorldModel
from stable_worldmodel.models.running import fast_math, frames_at_once
from stable_worldmodel.trainers.looks import Looks
from stable_worldmodel.trainers.source import Source

_CACHE_BYTES = 4 * 2**30


class WorldData(L.LightningDataModule):
    """Clips for the current `stage`. Ranks take equal shares of one global batch.

    Attributes:
        waiting: the seconds for which the current stage has waited for its batches.
    """

    stage: Stage
    waiting = 0.0

    def __init__(self, source: Source, spec: Spec, looks: Looks, seed: int) -> None:
        super().__init__()
        self.source, self.spec, self.looks, self.seed = source, spec, looks, seed
        self._latents: dict[str, np.ndarray] = {}
        self.cached_episodes: dict[str, int] = {}
        self._windows: dict[tuple[str, int, int, int], np.ndarray] = {}

    def _rng(self, *purpose: str | int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])

    def window_ends(self, stage: Stage, split: str) -> np.ndarray:
        """The running count of a stage's clips over the episodes that it may use."""
        part, skip = self.source.parts[split], self.spec.frameskip
        limit = len(self._latents[split]) if stage.cached and split in self._latents else part.lengths.sum()
        key = (split, stage.frames, stage.lead, limit)
        if key not in self._windows:
            span = (stage.frames - 1 - stage.lead) * skip
            self._windows[key] = np.cumsum((part.lengths - span).clip(0) * (part.offsets + part.lengths <= limit))
            if not self._windows[key][-1]:
                raise ValueError(
                    f"No {split} episode has the {span} steps that the {stage.name} stage needs at frameskip {skip}; "
                    f"the longest has {part.lengths.max() - 1}. Lower the frameskip or collect longer episodes."
                )
        return self._windows[key]

    def batch(
        self, stage: Stage, step: int | str, size: int, split: str = "train", share: slice = slice(None)
    ) -> dict[str, Tensor]:
        """`size` random clips, or a `share` of them. `rows` says where their frames are in the split."""
        part, skip, rng = self.source.parts[split], self.spec.frameskip, self._rng(stage.name, split, step)
        ends = self.window_ends(stage, split)
        windows = rng.integers(ends[-1], size=size)[share]
        episodes = np.searchsorted(ends, windows, "right")
        starts = windows - np.where(episodes, ends[episodes - 1], 0) - stage.lead * skip
        times = starts[:, None] + np.arange((stage.frames - 1) * skip + 1)
        every_row = part.offsets[episodes, None] + np.maximum(times, 0)
        rows, before_start = every_row[:, ::skip], np.nonzero(times[:, :-1] < 0)

        blocks = (len(rows), stage.frames - 1)
        actions = self.spec.action_vectors(part.read("action", every_row[:, :-1])).astype(np.float32)
        actions[before_start] = 0
        clip: dict[str, Any] = {"rows": rows, "action": actions.reshape(*blocks, self.spec.block_size)}
        for name in ("reward", "terminated"):
            arrivals = np.zeros(actions.shape[:2], np.float32)
            if name in part.column_names:
                arrivals[:] = part.read(name, every_row[:, 1:]).reshape(arrivals.shape)
            arrivals[before_start] = 0
            clip[name] = np.einsum("cbs->cb", arrivals.reshape(*blocks, skip))  # `sum` is slow along a short axis
        if stage.cached:
            clip["latent"] = self._latents[split].take(rows, axis=0)
        else:
            seeds, choice = rng.integers(2**62, size=(size, stage.frames))[share], int(rng.integers(2**30))
            frames = self._observations(part, rows.ravel(), seeds.ravel(), choice, stage.plain, True)
            clip |= {key: values.reshape(*rows.shape, *values.shape[1:]) for key, values in frames.items()}
        return {key: torch.as_tensor(values) for key, values in clip.items()}

    def _observations(
        self, part: Any, rows: np.ndarray, seeds: np.ndarray, choice: int, plain: bool, shown: bool
    ) -> dict[str, np.ndarray]:
        observation = {key: part.read(key, rows).astype(np.float32) for key in self.spec.vectors}
        if self.spec.image and shown:
            observation[self.spec.image] = self.looks.shown(part, rows, seeds, choice)
        if self.spec.image and plain:
            observation["plain"] = self.looks.plain(part, rows)
        return observation

    @torch.no_grad()
    def fill_cache(self, model: WorldModel, clips: int, progress: bool) -> None:
        """Compute the latents of as many whole episodes as `clips` draws can use and memory allows."""
        size = 4 * frames_at_once(model)
        for split, part in self.source.parts.items() if not self._latents else ():
            wanted = min(clips // (1 if split == "train" else 50), _CACHE_BYTES // (4 * model.latent_size))
            ends = part.offsets + part.lengths
            # However few clips are drawn, take in an episode that is as long as they come.
            count = int(max(ends[min(np.searchsorted(ends, wanted), len(ends) - 1)], ends[part.lengths[:256].argmax()]))
            latents = torch.empty(count, model.latent_size)
            with (
                progress_bar(f"Caching {split} latents", count, progress) as advance,
                fast_math(model.device),
            ):
                for first in range(0, count, size):
                    rows, rng = np.arange(first, min(first + size, count)), self._rng("cache", split, first)
                    seeds, plain = rng.integers(2**62, size=len(rows)), model.caches_plain
                    observation = self._observations(part, rows, seeds, first // size, plain, not plain)
                    tensors = {key: torch.as_tensor(values, device=model.device) for key, values in observation.items()}
                    latents[first : first + size] = model.cache(tensors).cpu()
                    advance(len(rows))
            self._latents[split] = latents.numpy()
            self.cached_episodes[split] = int(np.searchsorted(ends, count, "right"))

    def train_dataloader(self) -> "_Batches":
        return _Batches(self)


class _Batches:
    """From the trainer's current step on. An accelerator gets its batches from a thread that works ahead."""

    def __init__(self, data: WorldData) -> None:
        self.data = data

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        self.data.waiting, asked = 0.0, time.perf_counter()
        for batch in self._made():
            self.data.waiting += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def _made(self) -> Iterator[dict[str, Tensor]]:
        data, stage, trainer = self.data, self.data.stage, self.data.trainer
        assert trainer is not None
        each = stage.batch_size // trainer.world_size
        share = slice(trainer.global_rank * each, (trainer.global_rank + 1) * each)
        make = partial(data.batch, stage, size=stage.batch_size, share=share)
        steps = range(trainer.global_step, stage.steps)
        on_cpu = trainer.strategy.root_device.type == "cpu"
        return map(make, steps) if on_cpu else in_order(ThreadPoolExecutor(1), make, steps, lambda: 2)
