"""What the benchmarks share: timing, tables, and running a job in a fresh interpreter."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

CONFIGS, REFERENCE = (Path(__file__).parents[1] / name for name in ("configs", "models"))


def parser(about: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=about)
    result.add_argument("--peer", help="a Python interpreter that has the peer, stable-worldmodel 0.1.1")
    return result


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """Yields a dict that afterwards holds the block's `wall` seconds, and `cpu` seconds of all threads and helpers."""
    result: dict[str, float] = {}
    cpu, wall = _cpu_seconds(), time.perf_counter()
    yield result
    result.update(cpu=_cpu_seconds() - cpu, wall=time.perf_counter() - wall)


def _cpu_seconds() -> float:
    """A child process counts once it has ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def milliseconds(call: Callable[[], Any], at_least: float = 0.3) -> dict[str, float]:
    """The mean `wall` and `cpu` time of a call, after one that warms up."""
    call()
    count, start = 0, time.perf_counter()
    with timed() as spent:
        while not count or time.perf_counter() - start < at_least:
            call()
            count += 1
    return {clock: 1000 * seconds / count for clock, seconds in spent.items()}


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    if sys.platform == "win32":
        return float("nan")
    import resource

    return megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def megabytes(maxrss: float) -> float:
    return maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, with numbers to three significant digits."""

    def text(cell: Any) -> str:
        return f"{float(f'{cell:.3g}'):,.10g}" if isinstance(cell, float) else "" if cell is None else str(cell)

    for line in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(text, line)), "|", flush=True)
    print()


def run_jobs(python: str | None, folder: str, *jobs: dict[str, Any]) -> list[dict[str, float]]:
    """Run jobs of `jobs.py` in one fresh process, under `python` or else this interpreter."""
    command = [python or sys.executable, str(Path(__file__).with_name("jobs.py")), folder, json.dumps(jobs)]
    # Thread pools that spin while they wait would count against the peer's CPU time.
    settings = {"STABLEWM_HOME": folder, "OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    settings |= {"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode:
        raise SystemExit(f"A job failed under {command[0]}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
