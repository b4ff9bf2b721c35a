"""Keeping Ctrl-C out of library code that cannot pass an exception on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Python's handlers of SIGINT and SIGTERM run when the block has ended, so the block should be short.

    What a handler raises inside a callback from C is printed and dropped. In h5py's, the job then runs on;
    in llvmlite's, the process may crash. Inside `threading`, it can leave a lock held or released twice.
    """
    with ExitStack() as afterwards, ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # handlers run on no other
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda *given, run=handler: afterwards.callback(run, *given))
        yield
