"""How torch's threads wait for work."""

import os

_SPINS = 500


def spin_briefly() -> None:
    """Have idle threads sleep soon, unless the user has chosen how they wait. It must precede torch's import.

    By default they spin for milliseconds. Beside a busy process, each then uses up the turn of the thread that it
    is waiting for, and training takes over three times as long.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))
