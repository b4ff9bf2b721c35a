"""Further cores for envs that step in Python, and so gain nothing from threads.

The caller plays batches itself, and starts helper processes only once the run has proved long. A helper gets work
after it has played one episode exactly as the caller does.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from stable_worldmodel._internal.helpers import Helpers
from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel.data.hdf5.chunks import Packed
from stable_worldmodel.data.hdf5.columns import content_bytes
from stable_worldmodel.world.playing import Batch, Job, Options, cut, play

if TYPE_CHECKING:
    from stable_worldmodel.world.world import World

STARTING_SECONDS = 1.5
"""About how long a helper takes to start."""

_HELPER_BYTES = 2**30
_TASK_SECONDS = 0.1

Task = Sequence[np.ndarray]
"""The seeds of a few batches."""


def play_with_helpers(world: World, options: Options, seeds: np.ndarray, size: int, workers: int) -> Iterator[Batch]:
    """The episodes in order, in batches of up to `size`, played by this process and up to `workers` - 1 others."""
    most_helpers = min(workers, memory_limit() // _HELPER_BYTES) - 1
    first = play(world, options, seeds[:1])
    probe = _Probe.of(world, int(seeds[0]), first)
    yield first
    done = 1
    while done < len(seeds):
        batch_seeds = seeds[done : done + min(done, size)]  # small at first, to learn soon how long the run is
        began = time.perf_counter()
        batch = play(world, options, batch_seeds)
        seconds = time.perf_counter() - began
        yield batch
        done += len(batch_seeds)
        episode_seconds = seconds / len(batch_seeds)
        helpers = min(most_helpers, int(episode_seconds * (len(seeds) - done) / STARTING_SECONDS))
        if helpers > 0 and (len(batch_seeds) == size or seconds > _TASK_SECONDS / 2):
            task_size = size * math.ceil(_TASK_SECONDS / (episode_seconds * size))
            tasks = [cut(each, size) for each in cut(seeds[done:], task_size)]
            yield from _share(world, options, tasks, probe, count=min(helpers, len(tasks) - 1))
            return


def _share(world: World, options: Options, tasks: Sequence[Task], probe: _Probe, count: int) -> Iterator[Batch]:
    with closing(Helpers(lambda: partial(_helping, Job.of(world, options), probe), count)) as helpers:
        for batches in helpers.share(partial(_play_task, world, options), tasks):
            yield from batches


def _play_task(world: World, options: Options, task: Task) -> list[Batch]:
    return [play(world, options, seeds) for seeds in task]


@contextmanager
def _helping(job: Job, probe: _Probe) -> Iterator[Callable[[Task], list[Batch]]]:
    with job.make_world() as world:
        if _Probe.of(world, probe.seed, play(world, job.options, np.array([probe.seed]))) != probe:
            raise RuntimeError("This process plays otherwise than its caller.")
        yield partial(_play_task, world, job.options)


@dataclass(frozen=True)
class _Probe:
    """An episode, and a hash of what two plays of it must agree in. Infos may differ, as timings do."""

    seed: int
    digest: bytes

    @classmethod
    def of(cls, world: World, seed: int, batch: Batch) -> _Probe:
        digest = blake2b()
        for name in sorted(batch.episodes.columns.keys() & {"action", "reward", *world.single_observation_space}):
            values = batch.episodes.columns[name]
            digest.update(content_bytes(values.data if isinstance(values, Packed) else values[:]))
        return cls(seed, digest.digest())
