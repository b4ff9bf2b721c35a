"""Every `swm` command and its Python twin, on a small input and on ten times that, with peak memory."""

import io
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from common import CONFIGS, REFERENCE, megabytes, parser, print_table, timed

from stable_worldmodel.cli import main

LINES = {
    "collect, 500 episodes": "collect swm/TwoRoom-v1 {n}.h5 --episodes {n}00 --variation *color",
    "inspect --verify": "inspect {n}.h5 --verify",
    "preview": "preview {n}.h5 --out {n}.png",
    "select": "select {n}.h5 some{n}.h5 --ranges {{agent.color:␣[32,200]}}",
    "delete": "delete {n}.h5 fewer{n}.h5 --episodes 3",
    "split": "split {n}.h5 a{n}.h5 b{n}.h5",
    "merge": "merge a{n}.h5 b{n}.h5 --out both{n}.h5",
    "import": "import {n}.h5 copy{n}.h5",
    "rerender": "rerender {n}.h5 small{n}.h5 --image-shape 48",
    "shift, `gauss`": "shift {n}.h5 noisy{n}.h5 --shifts {{target:␣observation,mode:␣gauss,params:␣{{sigma:␣8}}}}",
    "train, 50 steps": "train {n}.h5 model{n} --steps {n}0",
    "testset, 10 scenarios of 50": "testset {suite} {n}.npz --episodes {n}0",
    "evaluate and report, the same": "evaluate {model} out{n} --suite {n}.npz",
    "compare": "compare out{n} out{n} --labels a b --out compared{n}",
    "collect with scenery, 50 episodes": "collect swm/PushT-v1 scenery{n}.h5 --episodes {n}0 --variation extras",
    "collect the cube, 5 episodes": "collect swm/OGBCube-v0 cube{n}.h5 --episodes {n} --variation all",
    "collect an MJCF file with masks, 50": "collect {scene} crane{n}.h5 --episodes {n}0 --env-kwargs {{masks:␣true}}",
    "export to LeRobot, those 5": "export cube{n}.h5 lerobot{n} --video",
    "import from LeRobot, the same": "import lerobot{n} recorded{n}.h5",
    "train on the cube, 10 steps": "train cube{n}.h5 cube{n} --steps {twice}",
    "train on the recording, 10 steps": "train recorded{n}.h5 recorded{n} --steps {twice}",
    "grid, two runs of 50 episodes": "grid --out grid{n} --grid {{seed:␣[0,1]}} "
    "--base {{episodes:␣{n}0,steps:␣{twice},suite:␣{suite},test_episodes:␣{n}}}",
}


def spelled(line: str, n: int) -> list[str]:
    places = {"n": n, "twice": 2 * n, "suite": CONFIGS / "suites" / "example.yaml", "model": REFERENCE / "tworoom"}
    places["scene"] = Path(__file__).parent / "scenes" / "crane.xml"
    return [word.replace("␣", " ").format(**places) for word in line.split()]


WATCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(bool(status))
"""
"""A small process in between, since a child's peak memory starts at its parent's."""


def process(*command: str) -> list[float]:
    """Seconds and peak megabytes."""
    seconds, peak = map(float, subprocess.check_output([sys.executable, "-c", WATCHER, *command]).split())
    return [seconds, megabytes(peak)]


def call(words: list[str]) -> float:
    with timed() as seconds, redirect_stdout(io.StringIO()):
        if main(words):
            raise SystemExit(f"Failed: {words}")
    return seconds["wall"]


def rows(peer: str | None, folder: Path) -> Iterator[list[Any]]:
    command = partial(process, sys.executable, "-m", "stable_worldmodel")
    no_more = [None] * 4
    for name, python in {"import": sys.executable, "import, the peer": peer}.items():
        if python:
            with chdir(folder):
                yield [name, *process(python, "-c", "import stable_worldmodel"), *no_more]
    for line in ("--help", "train --help", "envs", "fovs Hopper-v5"):
        yield [f"swm {line}", *command(*line.split()), *no_more]

    warming, of_processes, of_calls = (tempfile.mkdtemp(dir=folder) for _ in range(3))
    for name, line in LINES.items():
        sizes = [spelled(line, 5), spelled(line, 50)]
        with chdir(warming):  # imports and compiles
            call(sizes[0])
        with chdir(of_processes):
            row = [f"swm {name}", *command(*sizes[0]), *command(*sizes[1])]
        with chdir(of_calls):
            yield [*row, *map(call, sizes)]
    with chdir(folder):
        yield ["swm run", *command("run"), *no_more]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*collapsed")
    header = ["Command", "Seconds", "Peak MB", "Ten times the input", "Peak MB", "From Python", "Ten times"]
    with tempfile.TemporaryDirectory() as temporary:
        print_table(header, rows(parser(__doc__).parse_args().peer, Path(temporary)))
