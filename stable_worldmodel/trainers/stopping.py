"""Ctrl-C and SIGTERM stop training as they stop any program, which under Lightning they do not."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import lightning as L

from stable_worldmodel.trainers.cluster import Cluster

_TERMINATED = 128 + signal.SIGTERM


@contextmanager
def usual_stops(trainer: L.Trainer, cluster: Cluster) -> Iterator[None]:
    """Lightning answers Ctrl-C by leaving the interpreter, and SIGTERM by leaving it as a success."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, handler)  # stopped while it sets up, Lightning leaves Ctrl-C switched off
            cluster.signal_children(signal.SIGTERM)
            raise stop.__context__ from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        raise SystemExit(_TERMINATED)


class TerminateAtOnce(L.Callback):
    """For DDP. Lightning's handler of SIGTERM waits for the other ranks, which may never answer."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Lightning has just installed its own, and after the fit it restores the program's."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._stop_all if self.cluster.children else signal.SIG_DFL)

    def _stop_all(self, number: int, frame: FrameType | None) -> None:
        self.cluster.signal_children(number)
        raise SystemExit(_TERMINATED)
