"""Running batches of episodes, here or on a cluster, and handing them back in order."""

import copy
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from stable_worldmodel._internal.parallel import in_order
from stable_worldmodel.data.writing import pack
from stable_worldmodel.episode import Episodes
from stable_worldmodel.world.world import World

_WAVE_BYTES = 2**29
_ROW_BYTES = 2048  # what a rollout holds per row besides the frame
_HELD_FRAME_COPIES = 4
_FLAT_COMPRESSION = 4  # frames of flat shapes are held packed, at a tenth of their size or less
_MIN_ROUNDS, _SMALL_WAVE = 4, 64


def run_waves(
    world: World, seeds: np.ndarray, options: Any, workers: int, client: Any
) -> Generator[Episodes, None, None]:
    """The episodes of `seeds`, compressed."""
    if not world.policy.portable:
        yield from (_wave(world, options, wave) for wave in _cut(seeds, world.num_envs))
    elif client is not None:
        # The policy travels without its env, which may hold pointers.
        policy = copy.deepcopy(world.policy, {id(world.envs): None})
        task = partial(_remote_wave, world.settings() | {"shifts": world.pipeline.specs}, policy, options)

        def threads() -> int:
            return max(1, sum(client.nthreads().values()))

        waves = _cut(seeds, _wave_size(world, len(seeds), 2 * threads()))
        yield from in_order(client.get_executor(pure=False), task, waves, lambda: 2 * threads())
    else:
        waves = _cut(seeds, _wave_size(world, len(seeds), workers))
        if workers == 1:
            yield from (_wave(world, options, wave) for wave in waves)
        else:
            yield from _on_threads(world, options, waves, workers)


def _cut(seeds: np.ndarray, size: int) -> Iterable[np.ndarray]:
    return (seeds[first : first + size] for first in range(0, len(seeds), size))


def _wave_size(world: World, count: int, workers: int) -> int:
    """As many episodes as the env likes and memory allows, in waves that share out evenly."""
    frame = 3 * int(np.prod(world.image_shape or 0))
    if world.draws_while_stepping:
        frame *= _HELD_FRAME_COPIES
    elif world.envs.renderer == "swm-2d":
        frame //= _FLAT_COMPRESSION
    fitting = _WAVE_BYTES // ((frame + _ROW_BYTES) * (world.max_episode_steps + 1))
    rounds = -(-count // (workers * max(1, min(world.envs.batch_size, fitting))))
    if workers > 1:  # nothing overlaps the writing of the last round, so it should be a small share
        rounds = max(rounds, min(_MIN_ROUNDS, count // (workers * _SMALL_WAVE)))
    return -(-count // (workers * rounds))


def _wave(world: World, options: Any, seeds: np.ndarray) -> Episodes:
    return pack(world.rollout(seeds, options))


def _remote_wave(settings: dict[str, Any], policy: Any, options: Any, seeds: np.ndarray) -> Episodes:
    with World(**settings) as world:
        world.set_policy(copy.deepcopy(policy))
        return _wave(world, options, seeds)


def _on_threads(world: World, options: Any, waves: Iterable[np.ndarray], workers: int) -> Iterable[Episodes]:
    idle: SimpleQueue[World] = SimpleQueue()

    def task(seeds: np.ndarray) -> Episodes:
        try:
            own = idle.get_nowait()
        except Empty:
            own = world.clone()
        try:
            return _wave(own, options, seeds)
        finally:
            idle.put(own)

    try:
        yield from in_order(ThreadPoolExecutor(workers), task, waves, lambda: workers + 1)
    finally:
        while not idle.empty():
            idle.get().close()
