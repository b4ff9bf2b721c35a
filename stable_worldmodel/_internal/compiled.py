"""The decorator of every compiled loop that Python calls."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit

from stable_worldmodel._internal.interrupts import uninterrupted


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles at first use, once per install: the code is kept beside the source or in the user's cache folder."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    compiled.compile = uninterrupted()(compiled.compile)  # this also loads kept code
    with suppress(RuntimeError):  # neither can be written to, as in many containers, so each process compiles
        compiled.enable_caching()
    return compiled
