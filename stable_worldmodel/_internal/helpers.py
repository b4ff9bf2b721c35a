"""Further processes that take over some of a caller's tasks.

A helper is a fresh interpreter that never imports the user's script, so that needs no main guard. Whatever a helper
fails at, the caller does, and so raises any error itself. Tasks are announced on a helper's standard input. They
and their results lie in a private folder.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from stable_worldmodel._internal.interrupts import uninterrupted

_TASKS_AHEAD = 3
_POLL_SECONDS = 0.005
_READY = "ready"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"

type Job[Task, Result] = Callable[[], AbstractContextManager[Callable[[Task], Result]]]
"""Sets a helper up, and gives the function that does a task there. If it raises, the helper gets no work."""


class Helpers[Task, Result]:
    """`count` helpers with `threads` threads each, or none if their job cannot be made, pickled or started."""

    def __init__(self, make_job: Callable[[], Job[Task, Result]], count: int, threads: int = 1) -> None:
        self._helpers: list[_Helper] = []
        with ExitStack() as stack:
            with suppress(Exception):
                job = cloudpickle.dumps(make_job())
                for _ in range(count):
                    with uninterrupted():
                        self._helpers.append(stack.enter_context(closing(_Helper(job, threads))))
            self.close = stack.pop_all().close

    @property
    def running(self) -> int:
        return sum(helper.process.poll() is None for helper in self._helpers)

    def share(self, do_here: Callable[[Task], Result], tasks: Iterable[Task]) -> Generator[Result]:
        """The results in order. This process works too, and does not wait for a helper to start."""
        waiting = deque(tasks)
        workers = len(self._helpers) + 1
        pending: deque[_Assignment] = deque()
        while waiting or pending:
            for helper in self._helpers:
                wanted = min(max(len(waiting) // workers, 1), _TASKS_AHEAD)  # so that all end at about one time
                while waiting and helper.is_ready() and helper.backlog() < wanted:
                    pending.append(helper.assign(waiting.popleft()))
            if pending and pending[0].has_ended():
                yield pending.popleft().result(do_here)
            elif waiting and len(pending) < 2 * _TASKS_AHEAD * workers:
                task = waiting.popleft()
                pending.append(_Assignment(task, own_result=do_here(task)))
            else:
                time.sleep(_POLL_SECONDS)


@dataclass(frozen=True)
class _Assignment:
    """A task that the caller has done, or whose result a helper will put in `path`."""

    task: Any
    own_result: Any = None
    path: Path | None = None
    process: subprocess.Popen | None = None

    def has_ended(self) -> bool:
        return self.path is None or self.process is None or self.process.poll() is not None or self.path.exists()

    def result(self, do_here: Callable[[Any], Any]) -> Any:
        if self.path is None:
            return self.own_result
        if not self.path.exists():  # the helper has failed
            return do_here(self.task)
        result = pickle.loads(self.path.read_bytes())
        self.path.unlink()
        return result


class _Helper:
    def __init__(self, job: bytes, threads: int) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="swm-helper-"))
        self._assigned = 0
        self._finished = 0
        try:
            (self.folder / "job").write_bytes(job)
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, self.folder, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)),
                start_new_session=True,  # Ctrl-C goes to the caller alone
            )
        except OSError:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def is_ready(self) -> bool:
        return (self.folder / _READY).exists() and self.process.poll() is None

    def backlog(self) -> int:
        """How many of its tasks it has not finished."""
        while self._finished < self._assigned and not (self.folder / f"{self._finished}.task").exists():
            self._finished += 1
        return self._assigned - self._finished

    def assign(self, task: object) -> _Assignment:
        assert self.process.stdin is not None
        name = str(self._assigned)
        self._assigned += 1
        try:
            _put(self.folder / f"{name}.task", task)
            self.process.stdin.write(f"{name}\n".encode())
        except OSError:
            self.process.kill()
        return _Assignment(task, path=self.folder / name, process=self.process)

    @uninterrupted()
    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def _put(path: Path, content: object) -> None:
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
    draft.replace(path)


def serve(folder_name: str) -> None:
    """A helper's program. It ends when its standard input does, so also when the caller is killed."""
    folder = Path(folder_name)
    warnings.simplefilter("ignore")  # the caller meets the same ones
    job = pickle.loads((folder / "job").read_bytes())
    with job() as do:
        (folder / _READY).touch()
        for line in sys.stdin:
            task_path = folder / f"{line.strip()}.task"
            _put(folder / line.strip(), do(pickle.loads(task_path.read_bytes())))
            task_path.unlink()
    shutil.rmtree(folder, ignore_errors=True)
