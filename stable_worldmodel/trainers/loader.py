"""The order in which clips are served, and the threads that make them ahead of time."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel._internal.parallel import in_order
from stable_worldmodel.models import Spec
from stable_worldmodel.trainers.sampler import SEED_LIMIT, ClipLayout, ClipSampler
from stable_worldmodel.trainers.source import SplitName

_QUICK_BATCH_SECONDS = 0.005


@dataclass(frozen=True)
class Consumer:
    """The process that takes the batches.

    Attributes:
        workers: how many threads make them ahead of time.
        spares_cores: start those only if batches prove slow, since the model needs the same cores.
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    workers: int = 0
    spares_cores: bool = False
    rank: int = 0
    world_size: int = 1


def made_ahead[T](
    make: Callable[[T], dict[str, Tensor]], items: Iterable[T], consumer: Consumer
) -> Generator[dict[str, Tensor]]:
    """`make` of each item, in order. For a GPU the tensors are pinned, so that copying them does not block.

    Threads suffice, since rendering, decoding and augmenting release the GIL. Unlike worker processes they need
    no shared memory, no fork of a simulator and no guard around a script.
    """

    def make_for_device(item: T) -> dict[str, Tensor]:
        batch = make(item)
        if consumer.device.type != "cuda":
            return batch
        with torch.cuda.device(consumer.device):  # a new thread would otherwise open GPU 0
            return {key: values.pin_memory() for key, values in batch.items()}

    items = iter(items)
    if consumer.workers and consumer.spares_cores:
        yield from _while_quick(make_for_device, items)
    if consumer.workers:
        threads = ThreadPoolExecutor(consumer.workers, thread_name_prefix="swm-batches")
        yield from in_order(threads, make_for_device, items, ahead=lambda: consumer.workers + 1)
    else:
        yield from map(make_for_device, items)


def _while_quick[T](make: Callable[[T], dict[str, Tensor]], items: Iterator[T]) -> Iterator[dict[str, Tensor]]:
    """Ends after two slow batches in a row. One alone may have loaded a kernel, or shuffled the clips."""
    slow_in_a_row = 0
    for item in items:
        started = time.thread_time()
        batch = make(item)
        is_slow = time.thread_time() - started > _QUICK_BATCH_SECONDS
        yield batch
        slow_in_a_row = slow_in_a_row + 1 if is_slow else 0
        if slow_in_a_row == 2:
            return


class ClipLoader:
    """Batches of a split's clips. Each pass over the clips has its own random order and fresh appearances.

    A batch follows from the seed and its number alone, so a loader that is given its `position` back goes on
    exactly where it was. The processes of a DDP run take equal shares of one larger batch.

    Args:
        batch_size: clips for each process.
        length: batches in an epoch; by default one pass.
        stream: loaders with different names have different orders.

    Attributes:
        repeats: whether every epoch has the same batches, as validation's do.
        position: how many batches have been served.
        seconds_waiting: how long the consumer has waited for them.
    """

    def __init__(
        self,
        sampler: ClipSampler,
        layout: ClipLayout,
        split: SplitName,
        batch_size: int,
        consumer: Consumer,
        length: int | None = None,
        stream: str = "",
    ) -> None:
        self._sampler = sampler
        self.layout = layout
        self.split = split
        self.batch_size = batch_size
        self.consumer = consumer
        self.stream = stream
        _require_room(sampler.spec, layout, batch_size)
        self.clips = sampler.clips(layout, split)
        self.clips_per_step = batch_size * consumer.world_size
        self.batches_per_pass = max(len(self.clips) // self.clips_per_step, 1)
        self.length = length or self.batches_per_pass
        self.repeats = split == "validation"
        self.position = 0
        self.seconds_waiting = 0.0
        self._shuffled = lru_cache(maxsize=2)(self._shuffle)
        self._running: Generator | None = None

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        self.stop()
        if self.repeats:
            self.position = 0
        self._running = made_ahead(self.batch, range(self.position, self.position + self.length), self.consumer)
        asked = time.perf_counter()
        for batch in self._running:
            self.seconds_waiting += time.perf_counter() - asked
            self.position += 1
            yield batch
            asked = time.perf_counter()

    def stop(self) -> None:
        """End the threads of an unfinished epoch."""
        if self._running is not None:
            self._running.close()

    def batch(self, number: int) -> dict[str, Tensor]:
        """This process's share of a batch."""
        pass_number, step = divmod(number, self.batches_per_pass)
        order, first_seed = self._shuffled(pass_number)
        first = step * self.clips_per_step + self.consumer.rank * self.batch_size
        places = np.arange(first, first + self.batch_size)
        seeds = first_seed + places * self.layout.observed_frames
        return self._sampler.batch(self.layout, self.split, self.clips, order[places], seeds)

    def _shuffle(self, pass_number: int) -> tuple[np.ndarray, int]:
        """The clip numbers in the order of a pass, and the seed of its first frame."""
        generator = self._sampler.generator(self.stream, self.split, pass_number)
        first_seed = int(generator.integers(SEED_LIMIT))
        repeats = math.ceil(self.clips_per_step / len(self.clips))  # too few clips fill one batch by repeating
        order = np.tile(np.arange(len(self.clips), dtype=np.min_scalar_type(len(self.clips))), repeats)
        generator.shuffle(order)
        return order, first_seed

    def state_dict(self) -> dict[str, int]:
        """Lightning keeps this in its checkpoints."""
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position = state["position"]


def _require_room(spec: Spec, layout: ClipLayout, batch_size: int) -> None:
    image_size = 0 if layout.cached else sum(math.prod(shape) for shape in spec.images.values())
    batch_bytes = 4 * batch_size * layout.frames * (image_size + spec.vector_size + spec.block_size)  # as floats
    if batch_bytes > memory_limit() // 4:
        raise ValueError(
            f"A batch of {batch_size:,} clips takes {batch_bytes / 2**30:,.1f} GB, over a quarter of the memory. "
            "Choose a smaller batch_size, and accumulate gradients."
        )
