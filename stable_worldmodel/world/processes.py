"""Further cores for envs that step in Python, and so gain nothing from threads.

The caller plays batches itself, and starts helper processes only once the run has proved long. A helper is a
fresh interpreter that never imports the user's script, so that needs no main guard. It gets work after it has
played one episode exactly as the caller does. Whatever a helper fails at, the caller plays, and so raises any
error itself. Tasks travel through a helper's standard input, and results through a private folder.
"""

import math
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel.data.hdf5.chunks import Packed
from stable_worldmodel.data.hdf5.columns import content_bytes
from stable_worldmodel.world.playing import Batch, Job, Options, play

if TYPE_CHECKING:
    from stable_worldmodel.world.world import World

STARTING_SECONDS = 1.5
"""About how long a helper takes to start."""

_HELPER_BYTES = 2**30
_TASK_SECONDS = 0.1
_TASKS_AHEAD = 3
_POLL_SECONDS = 0.005
_PROBE = "probe"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"

Task = Sequence[np.ndarray]
"""The seeds of a few batches."""


def play_with_helpers(world: "World", options: Options, batches: Sequence[np.ndarray], workers: int) -> Iterator[Batch]:
    """The batches in order, played by this process and by up to `workers` - 1 others."""
    most_helpers = min(workers, memory_limit() // _HELPER_BYTES) - 1
    for number, seeds in enumerate(batches):
        began = time.perf_counter()
        batch = play(world, options, seeds)
        seconds = time.perf_counter() - began
        yield batch
        left = len(batches) - number - 1
        helpers = min(most_helpers, int(seconds * left / STARTING_SECONDS), left - 1)
        if helpers > 0:
            rest = batches[number + 1 :]
            size = math.ceil(_TASK_SECONDS / seconds)
            tasks = [rest[first : first + size] for first in range(0, len(rest), size)]
            yield from _share(world, options, deque(tasks), helpers)
            return


def _share(world: "World", options: Options, waiting: deque[Task], count: int) -> Iterator[Batch]:
    with ExitStack() as stack:
        helpers: list[_Helper] = []
        probe_seeds = waiting[0][0][:1]
        with suppress(Exception):  # whatever cannot be pickled or started, the caller plays alone
            job = cloudpickle.dumps((Job.of(world, options), probe_seeds))
            for _ in range(count):
                with uninterrupted():
                    helpers.append(stack.enter_context(closing(_Helper(job))))
        probe = _essence(world, play(world, options, probe_seeds))

        pending: deque[_Assignment] = deque()
        while waiting or pending:
            for helper in helpers:
                wanted = min(_TASKS_AHEAD, len(waiting) // (count + 1) + 1)  # so that all end at about one time
                while waiting and helper.is_ready(probe) and helper.backlog() < wanted:
                    pending.append(helper.assign(waiting.popleft()))
            if pending and pending[0].has_ended():
                assignment = pending.popleft()
                yield from assignment.result() or (play(world, options, seeds) for seeds in assignment.task)
            elif waiting and len(pending) < 2 * _TASKS_AHEAD * (count + 1):
                task = waiting.popleft()
                pending.append(_Assignment(task, batches=[play(world, options, seeds) for seeds in task]))
            else:
                time.sleep(_POLL_SECONDS)


def _essence(world: "World", batch: Batch) -> list[bytes]:
    """What two plays of an episode must agree in. Infos may differ, as timings do."""
    names = sorted(batch.episodes.columns.keys() & {"action", "reward", *world.single_observation_space})
    columns = (batch.episodes.columns[name] for name in names)
    return [content_bytes(values.data if isinstance(values, Packed) else values[:]) for values in columns]


@dataclass(frozen=True)
class _Assignment:
    """A task that the caller has played, or whose result a helper will put in `path`."""

    task: Task
    batches: list[Batch] | None = None
    path: Path | None = None
    process: subprocess.Popen | None = None

    def has_ended(self) -> bool:
        return self.path is None or self.process is None or self.process.poll() is not None or self.path.exists()

    def result(self) -> list[Batch] | None:
        """None if the helper has failed."""
        if self.path is None or not self.path.exists():
            return self.batches
        batches = pickle.loads(self.path.read_bytes())
        self.path.unlink()
        return batches


class _Helper:
    def __init__(self, job: bytes) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="swm-collect-"))
        self._agrees: bool | None = None
        self._assigned = 0
        self._finished = 0
        try:
            (self._folder / "job").write_bytes(job)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, self._folder, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C goes to the caller alone
            )
        except OSError:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    def is_ready(self, probe: list[bytes]) -> bool:
        if self._agrees is None and (self._folder / _PROBE).exists():
            self._agrees = pickle.loads((self._folder / _PROBE).read_bytes()) == probe
        return bool(self._agrees) and self._process.poll() is None

    def backlog(self) -> int:
        """How many of its tasks it has not finished."""
        while self._finished < self._assigned and not (self._folder / f"{self._finished}.task").exists():
            self._finished += 1
        return self._assigned - self._finished

    def assign(self, task: Task) -> _Assignment:
        assert self._process.stdin is not None
        name = str(self._assigned)
        self._assigned += 1
        try:
            _put(self._folder / f"{name}.task", task)
            self._process.stdin.write(f"{name}\n".encode())
        except OSError:
            self._process.kill()
        return _Assignment(task, path=self._folder / name, process=self._process)

    @uninterrupted()
    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)


def _put(path: Path, content: object) -> None:
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
    draft.replace(path)


def serve(folder_name: str) -> None:
    """A helper's program. It ends when its standard input does, so also when the caller is killed."""
    folder = Path(folder_name)
    warnings.simplefilter("ignore")  # the caller meets the same ones
    job, probe_seeds = pickle.loads((folder / "job").read_bytes())
    with job.make_world() as world:
        _put(folder / _PROBE, _essence(world, play(world, job.options, probe_seeds)))
        for line in sys.stdin:
            task_path = folder / f"{line.strip()}.task"
            task = pickle.loads(task_path.read_bytes())
            _put(folder / line.strip(), [play(world, job.options, seeds) for seeds in task])
            task_path.unlink()
    shutil.rmtree(folder, ignore_errors=True)
