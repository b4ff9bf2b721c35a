"""Makes the global random generators belong to one episode while a Gymnasium env runs."""

import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_FOR_FRAMES = np.random.MT19937(0)
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class EpisodeGenerators:
    """One env's own state of `np.random`, of `random` and, if the env uses it, of torch's generator."""

    def __init__(self) -> None:
        self._numpy = np.random.MT19937(0)
        self._seed = 0
        self._turns = 0

    def start(self, seed: int, with_torch: bool) -> None:
        """Begin an episode. Call this, and `resume`, only within `borrowed`."""
        self._seed = seed
        self._turns = 0
        self.resume(with_torch)
        np.random.seed([seed % 2**32, seed // 2**32])

    def resume(self, with_torch: bool) -> None:
        """Make the global generators go on with this episode."""
        np.random.set_bit_generator(self._numpy)
        # Seeding the other two afresh is cheaper than saving and restoring their states.
        self._turns += 1
        _seed_others(hash((self._seed, self._turns)), with_torch)

    def lend(self, with_torch: bool) -> None:
        """Seed the global generators for drawing a frame, which must not change how the episode goes on."""
        frame_seed = hash((self._seed, self._turns, 0))
        np.random.set_bit_generator(_FOR_FRAMES)
        np.random.seed(frame_seed % 2**32)
        _seed_others(frame_seed, with_torch)


def _seed_others(seed: int, with_torch: bool) -> None:
    random.seed(seed)
    if with_torch:
        sys.modules["torch"].default_generator.manual_seed(seed % 2**63)


@contextmanager
def borrowed(with_torch: bool) -> Iterator[None]:
    """Keep other threads' envs from the global generators, and give the user's program its states back after."""
    with _lock:
        numpy_generator = np.random.get_bit_generator()
        python_state = random.getstate()
        saved_torch = torch_state() if with_torch else None
        try:
            yield
        finally:
            np.random.set_bit_generator(numpy_generator)
            random.setstate(python_state)
            if saved_torch is not None:
                sys.modules["torch"].set_rng_state(saved_torch)


def torch_state() -> Any:
    """The state of torch's generator, or None if nothing has imported torch."""
    return sys.modules["torch"].get_rng_state() if "torch" in sys.modules else None
