"""Cutting a run into batches, playing them on threads, processes or a cluster, and handing them back in order."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel._internal.parallel import cores, in_order
from stable_worldmodel.world.playing import Batch, Job, Options, cut, play
from stable_worldmodel.world.processes import STARTING_SECONDS, play_with_helpers

if TYPE_CHECKING:
    from stable_worldmodel.world.world import World

_BATCH_BYTES = 2**29
_ROW_BYTES = 2048  # what a rollout holds per row besides the frames
_HELD_FRAME_COPIES = 4
_MIN_ROUNDS = 4
_SMALL_BATCH = 64
_PYTHON_BATCH = 8
_PYTHON_ROUNDS = 16  # larger batches are a little quicker, so long runs use them as far as they still share out evenly
_MEASURED_SECONDS = 0.5
_BUSY_ENOUGH = 0.9


def play_all(world: World, seeds: np.ndarray, options: Options, workers: int, client: Any) -> Generator[Batch]:
    """The episodes of `seeds`. They are the same however many workers play them, and wherever."""
    if not world.policy.portable:
        yield from (play(world, options, batch) for batch in cut(seeds, world.num_envs))
    elif client is not None:
        yield from _on_cluster(world, seeds, options, client)
    else:
        yield from _on_cores(world, seeds, options, workers)


def _on_cores(world: World, seeds: np.ndarray, options: Options, workers: int) -> Iterator[Batch]:
    size = _batch_size(world, len(seeds), workers)
    if workers == 1:
        yield from (play(world, options, batch) for batch in cut(seeds, size))
    elif world.envs.steps_in_python:
        shared_evenly = max(_PYTHON_BATCH, len(seeds) // (workers * _PYTHON_ROUNDS))
        yield from play_with_helpers(world, options, seeds, min(size, shared_evenly), workers)
    else:
        waiting = deque(cut(seeds, size))
        yield from _on_threads(world, options, waiting, workers)
        if waiting:
            yield from play_with_helpers(world, options, np.concatenate(waiting), size, workers)


def _batch_size(world: World, count: int, workers: int) -> int:
    """As many episodes as the env likes and memory allows, in batches that share out evenly."""
    fitting = min(_BATCH_BYTES, memory_limit() // (4 * workers)) // _episode_bytes(world)
    largest = max(1, min(world.envs.batch_size, fitting))
    rounds = math.ceil(count / (workers * largest))
    if workers > 1:  # nothing overlaps the writing of the last round, so it should be a small share
        rounds = max(rounds, min(_MIN_ROUNDS, count // (workers * _SMALL_BATCH)))
    return math.ceil(count / (workers * rounds))


def _episode_bytes(world: World) -> int:
    views = world.envs.views.values() if world.image_shape else ()
    frames = sum(math.prod(view.frame_shape(world.image_shape or ())) * view.dtype.itemsize for view in views)
    held = frames * _HELD_FRAME_COPIES if world.draws_while_stepping else frames // world.envs.frame_compression
    return (held + _ROW_BYTES) * (world.max_episode_steps + 1)


def _on_cluster(world: World, seeds: np.ndarray, options: Options, client: Any) -> Iterator[Batch]:
    def slots() -> int:
        """Two batches for each thread, so that none waits for its next."""
        return 2 * max(1, sum(client.nthreads().values()))

    batches = cut(seeds, _batch_size(world, len(seeds), slots()))
    yield from in_order(client.get_executor(pure=False), Job.of(world, options).play_once, batches, ahead=slots)


def _on_threads(world: World, options: Options, waiting: deque[np.ndarray], workers: int) -> Iterator[Batch]:
    """Takes batches from `waiting` for as long as threads keep the cores busy enough."""
    idle: SimpleQueue[World] = SimpleQueue()

    def task(seeds: np.ndarray) -> Batch:
        try:
            own = idle.get_nowait()
        except Empty:
            own = world.clone()
        try:
            return play(own, options, seeds)
        finally:
            idle.put(own)

    try:
        yield from in_order(ThreadPoolExecutor(workers), task, _while_efficient(waiting, workers), lambda: workers + 1)
    finally:
        while not idle.empty():
            idle.get().close()


def _while_efficient(waiting: deque[np.ndarray], workers: int) -> Iterator[np.ndarray]:
    """Stops once the threads have waited for the interpreter so much that processes would repay their start."""
    for _ in range(min(2 * workers, len(waiting))):  # the first batches also make envs and load compiled code
        yield waiting.popleft()
    began = time.perf_counter()
    cpu_before = time.process_time()
    taken = 0
    while waiting:
        seconds = time.perf_counter() - began
        if taken >= 2 * workers and seconds > _MEASURED_SECONDS:
            busy_share = (time.process_time() - cpu_before) / (seconds * min(workers, cores()))
            seconds_left = seconds / taken * len(waiting)
            if busy_share < _BUSY_ENOUGH and seconds_left * (1 - busy_share) > STARTING_SECONDS:
                return
        taken += 1
        yield waiting.popleft()
