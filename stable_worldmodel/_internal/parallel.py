"""How many cores there are, and work that runs ahead on them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from queue import SimpleQueue

from stable_worldmodel._internal.interrupts import uninterrupted


def cores() -> int:
    """How many cores this process may use."""
    return os.process_cpu_count() or 1


def spare_cores() -> int:
    """How many threads a job may start: one, if it is itself on a worker thread."""
    return cores() if threading.current_thread() is threading.main_thread() else 1


def in_order[A, B](
    executor: Executor, task: Callable[[A], B], items: Iterable[A], ahead: Callable[[], int]
) -> Generator[B]:
    """`executor.map` with at most `ahead()` items under way, which bounds memory. It shuts the executor down."""
    pending: deque[Future] = deque()
    with executor:
        try:
            for item in items:
                with uninterrupted():
                    pending.append(executor.submit(task, item))
                while len(pending) > ahead():
                    yield _result(pending.popleft())
            while pending:
                yield _result(pending.popleft())
        finally:
            for future in pending:
                future.cancel()


def _result[B](future: Future[B]) -> B:
    """Ctrl-C can leave a future's lock in any state, and so hang its worker. This queue's waiting is written in C."""
    done: SimpleQueue[Future[B]] = SimpleQueue()
    with uninterrupted():
        future.add_done_callback(done.put)
    done.get()
    with uninterrupted():
        return future.result()
