"""How much memory a job may take, so that one which cannot fit is refused before it starts."""

import os
import sys
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_ON_WINDOWS = 2**38


def memory_limit() -> int:
    """The least of the machine's memory, the container's limit and the process's, in bytes."""
    if sys.platform == "win32":
        return _ASSUMED_ON_WINDOWS
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    texts = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if os.access(name, os.R_OK)]
    limits += [int(text) for text in texts if text.isdigit()]
    return min(limit for limit in limits if limit > 0)
