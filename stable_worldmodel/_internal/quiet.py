"""Keeps the notices of MuJoCo and its task suites from the user."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import mujoco

_LOCK = threading.RLock()


def _log_to(**targets: bool) -> None:
    config = mujoco.MjLogConfig.get()
    for target, enabled in targets.items():
        setattr(config, f"logto_{target}", enabled)
    config.set()


# A divergence is raised as an error, so MUJOCO_LOG.TXT would only litter the working directory.
_log_to(file=False)


@contextmanager
def quiet() -> Iterator[None]:
    """For loading a suite or a model. One thread at a time, since all that it silences is global."""
    with _LOCK, warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        console, level = mujoco.MjLogConfig.get().logto_console, logging.root.manager.disable
        _log_to(console=False)
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(level)
            _log_to(console=console)
