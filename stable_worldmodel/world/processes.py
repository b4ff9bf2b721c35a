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
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from stable_worldmodel._internal.interrupts import uninterrupted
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
_TASKS_AHEAD = 3
_POLL_SECONDS = 0.005
_READY = "ready"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"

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
            tasks: deque[Task] = deque(cut(each, size) for each in cut(seeds[done:], task_size))
            yield from _share(world, options, tasks, probe, count=min(helpers, len(tasks) - 1))
            return


def _share(world: World, options: Options, waiting: deque[Task], probe: _Probe, count: int) -> Iterator[Batch]:
    with ExitStack() as stack:
        helpers: list[_Helper] = []
        with suppress(Exception):  # whatever cannot be pickled or started, the caller plays alone
            job = cloudpickle.dumps((Job.of(world, options), probe))
            for _ in range(count):
                with uninterrupted():
                    helpers.append(stack.enter_context(closing(_Helper(job))))

        pending: deque[_Assignment] = deque()
        while waiting or pending:
            for helper in helpers:
                wanted = np.clip(len(waiting) // (count + 1), 1, _TASKS_AHEAD)  # so that all end at about one time
                while waiting and helper.is_ready() and helper.backlog() < wanted:
                    pending.append(helper.assign(waiting.popleft()))
            if pending and pending[0].has_ended():
                assignment = pending.popleft()
                yield from assignment.result() or (play(world, options, seeds) for seeds in assignment.task)
            elif waiting and len(pending) < 2 * _TASKS_AHEAD * (count + 1):
                task = waiting.popleft()
                pending.append(_Assignment(task, batches=[play(world, options, seeds) for seeds in task]))
            else:
                time.sleep(_POLL_SECONDS)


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
        self._assigned = 0
        self._finished = 0
        try:
            (self._folder / "job").write_bytes(job)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, self._folder, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C goes to the caller alone
            )
        except OSError:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    def is_ready(self) -> bool:
        return (self._folder / _READY).exists() and self._process.poll() is None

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
    job, probe = pickle.loads((folder / "job").read_bytes())
    with job.make_world() as world:
        if _Probe.of(world, probe.seed, play(world, job.options, np.array([probe.seed]))) != probe:
            return
        (folder / _READY).touch()
        for line in sys.stdin:
            task_path = folder / f"{line.strip()}.task"
            task = pickle.loads(task_path.read_bytes())
            _put(folder / line.strip(), [play(world, job.options, seeds) for seeds in task])
            task_path.unlink()
    shutil.rmtree(folder, ignore_errors=True)
