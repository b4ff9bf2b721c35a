"""Makes the global random generators belong to one episode while a Gymnasium env runs.

Many envs draw from `np.random`, `random` or torch instead of their own `np_random`. A seed fixes their episodes
all the same, whatever else shares the batch or the process.
"""

import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@dataclass
class GlobalGenerators:
    """Which global generators the copies of an env may draw from.

    Attributes:
        used: whether they may use any. Gymnasium's own envs do not.
        with_torch: whether they use torch's too, which costs the most to swap.
    """

    used: bool
    with_torch: bool = False

    def borrowed(self) -> AbstractContextManager[None]:
        """Keep other threads' envs from the generators, and give the user's program its states back after."""
        return self._borrowed() if self.used else nullcontext()

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        with _lock:
            numpy_generator = get_bit_generator()
            python_state = random.getstate()
            saved_torch = torch_state() if self.with_torch else None
            try:
                yield
            finally:
                set_bit_generator(numpy_generator)
                random.setstate(python_state)
                if saved_torch is not None:
                    sys.modules["torch"].set_rng_state(saved_torch)


class EpisodeGenerators:
    """One copy's state of the global generators. Call its methods only while those are borrowed."""

    def __init__(self, shared: GlobalGenerators) -> None:
        self._shared = shared
        self._for_steps = np.random.MT19937(0)
        self._for_frames = np.random.PCG64(0)
        self._seed = 0
        self._steps = 0

    def before_reset(self, seed: int) -> None:
        self._seed = seed
        self._steps = 0
        if self._shared.used:
            self._install(self._for_steps, seed)
            np.random.seed([seed % 2**32, seed // 2**32])

    def before_step(self) -> None:
        self._steps += 1
        if self._shared.used:
            self._install(self._for_steps, hash((self._seed, self._steps)))

    def before_frame(self) -> None:
        """Whether a frame is drawn must not change how the episode goes on."""
        if self._shared.used:
            frame_seed = hash((self._seed, self._steps, 0))
            self._install(self._for_frames, frame_seed)
            np.random.seed(frame_seed % 2**32)

    def _install(self, numpy_generator: np.random.BitGenerator, seed: int) -> None:
        set_bit_generator(numpy_generator)
        # Seeding the other two afresh is cheaper than saving and restoring their states.
        random.seed(seed)
        if self._shared.with_torch:
            sys.modules["torch"].default_generator.manual_seed(seed % 2**63)


def torch_state() -> Any:
    """The state of torch's generator, or None if nothing has imported torch."""
    return sys.modules["torch"].get_rng_state() if "torch" in sys.modules else None
