"""A long evaluation's scenarios, shared among processes.

A planner's operations are small, so torch's threads speed them up poorly. Processes with a scenario each do better.
They take the place of those threads, and only if that changes no number: a first episode must come out the same to
the last bit, with fewer threads and in each helper.
"""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from hashlib import blake2b

import numpy as np
import torch

from stable_worldmodel._internal.helpers import Helpers
from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel._internal.parallel import spare_cores
from stable_worldmodel.evaluation.measuring import Measurement, Measurer
from stable_worldmodel.evaluation.metrics import BUILT_IN
from stable_worldmodel.evaluation.sources.base import EpisodeSource
from stable_worldmodel.evaluation.suite import located

_SECONDS_FOR_A_HELPER = 15.0
"""With less work than this for each, helpers take longer to start than they save."""

_PROCESS_BYTES = 2**31


def measure_all(measurer: Measurer, indices: Sequence[int]) -> Generator[Measurement]:
    """These scenarios' measurements, in order."""
    most_helpers = _most_helpers(measurer)
    for position, index in enumerate(indices):
        began = time.perf_counter()
        measurement = _measure(measurer, index)
        seconds = time.perf_counter() - began
        yield measurement
        rest = indices[position + 1 :]
        helpers = min(most_helpers, len(rest) - 1, int(seconds * len(rest) / _SECONDS_FOR_A_HELPER))
        if helpers > 0:
            yield from _with_helpers(measurer, rest, helpers)
            return


def _measure(measurer: Measurer, index: int) -> Measurement:
    with located(f"Scenario {measurer.source.testset.suite.scenarios[index].name!r}"):
        return measurer.measure(index)


def _most_helpers(measurer: Measurer) -> int:
    """None for a plain policy or a user's metric or shift, which may count on state that only this process has."""
    source = measurer.source
    model = source.agent.model
    plans_on_cpu = model is not None and model.device.type == "cpu" and source.acts
    shifts = [shift for index in range(len(source.testset.suite.scenarios)) for shift in source.shifts(index)]
    is_built_in = list(measurer.metrics) == list(BUILT_IN) and not any(shift.origin for shift in shifts)
    if not (plans_on_cpu and is_built_in):
        return 0
    return min(torch.get_num_threads(), spare_cores(), memory_limit() // _PROCESS_BYTES) - 1


def _with_helpers(measurer: Measurer, indices: Sequence[int], count: int) -> Iterator[Measurement]:
    source = measurer.source
    all_threads = torch.get_num_threads()
    threads = all_threads // (count + 1)
    digest = _first_episode(source)
    with _torch_threads(threads):
        if _first_episode(source) != digest:
            count = 0

    def make_job() -> Callable:
        return partial(_helping, source.for_another_process(), len(measurer.batches[0]), digest)

    def measure_here(index: int) -> Measurement:
        with _torch_threads(threads if helpers.running else all_threads):
            return _measure(measurer, index)

    with closing(Helpers(make_job, count, threads)) as helpers:
        yield from helpers.share(measure_here, indices)


@contextmanager
def _helping(
    make_source: Callable[[], EpisodeSource], batch_size: int, digest: bytes
) -> Iterator[Callable[[int], Measurement]]:
    with closing(make_source()) as source:
        if _first_episode(source) != digest:
            raise RuntimeError("This process plays otherwise than its caller.")
        yield Measurer(source, BUILT_IN, batch_size).measure


def _first_episode(source: EpisodeSource) -> bytes:
    """A hash of what the model does and predicts in the nominal scenario."""
    rollout = source.rollout(0, rows=np.arange(1))
    assert rollout.control is not None and rollout.prediction is not None
    digest = blake2b(rollout.control.actions.tobytes())
    for values in vars(rollout.prediction).values():
        if isinstance(values, np.ndarray):
            digest.update(values.tobytes())
    return digest.digest()


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
