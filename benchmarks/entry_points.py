"""Every entry point on a small input and on a larger one, with peak memory.

Collecting, loading, shifts, MuJoCo and LeWM have scripts of their own beside this one.
"""

import inspect
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from common import parser, peak_megabytes, print_table, run_jobs, timed

import stable_worldmodel as swm

REFERENCE = Path(__file__).parents[1] / "models"
FAMILIES = [
    *("swm/PushT-v1", "swm/TwoRoom-v1", "swm/CartPoleControl-v1", "swm/Reacher-v1", "Hopper-v5"),
    *("swm/CheetahDMControl-v0", "swm/FetchReach-v3", "swm/OGBCube-v0"),
]


def milliseconds(call: Callable[[], Any], at_least: float = 0.2) -> float:
    count, start = 0, time.perf_counter()
    while not count or time.perf_counter() - start < at_least:
        call()
        count += 1
    return 1000 * (time.perf_counter() - start) / count


def envs(peer: str | None) -> None:
    rows = []
    for name in FAMILIES:
        for side in (64, 224):
            row: list[Any] = [name, side]
            for count in (1, 256):
                with swm.World(name, count, (side, side), 10**6, terminate_on_success=False) as world:
                    for _ in range(1 + (count == 1)):  # the first round loads compiled code
                        found = milliseconds(partial(world.reset, 0, {"variation": "all"})), milliseconds(world.step)
                row += found
            rows.append([*row, peak_megabytes()])
    print_table(["Env", "px", "Reset, 1 env, ms", "Step", "Reset, 256 envs", "Step", "Peak MB so far"], rows)

    jobs = [{"job": "step", "name": "-", "env": name, "side": side} for name in FAMILIES[:2] for side in (64, 224)]
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = ([1 / run["cpu"] for run in run_jobs(python, folder, *jobs)] for python in (None, peer))
    rows = [
        [job["env"], job["side"], a, peer and b, peer and a / b] for job, a, b in zip(jobs, ours, theirs, strict=True)
    ]
    print_table(["One env", "px", "Steps per CPU-second", "Peer", "Ratio"], rows)


def training(peer: str | None) -> None:
    import torch

    from stable_worldmodel.models.running import fast_math
    from stable_worldmodel.trainers.job import Job
    from stable_worldmodel.trainers.module import StageModule

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = swm.collect("swm/PushT-v1", Path(folder) / "data.h5", 200, "*.color", progress=False)
        usual = {name: parameter.default for name, parameter in inspect.signature(swm.train).parameters.items()}
        for name in swm.models.MODELS:
            own = {"model": name, "observations": ["state"] if name == "ensemble" else None, "heads": []}
            job = Job(SimpleNamespace(**usual | own | {"data": data, "out": folder}))
            for stage in job.stages:
                if stage.cached:
                    job.data.fill_cache(job.model, 300, False)
                with torch.no_grad():
                    stage.prepare and stage.prepare(job.data.batch(stage, 0, 512))
                optimizer = StageModule(job.model, stage, 0).configure_optimizers()["optimizer"]

                def step(batch: Any, loss: Any = stage.loss, optimizer: Any = optimizer) -> None:
                    with fast_math(torch.device("cpu")):
                        total = sum(loss(batch).values())
                    optimizer.zero_grad()
                    total.backward()
                    optimizer.step()

                row: list[Any] = [name, stage.name, stage.batch_size]
                for size in (stage.batch_size, 10 * stage.batch_size):
                    step(batch := job.data.batch(stage, 0, size))
                    waiting, working = (
                        milliseconds(partial(job.data.batch, stage, 1, size)),
                        milliseconds(partial(step, batch)),
                    )
                    row += [waiting + working, 100 * waiting / (waiting + working)]
                rows.append([*row, peak_megabytes()])
    print_table(
        ["Model", "Stage", "Batch", "Step, ms", "Data %", "Ten times the batch", "Data %", "Peak MB so far"], rows
    )


def planners(peer: str | None) -> None:
    rows, model = [], swm.load_model(REFERENCE / "pusht")
    for name, solver in swm.planning.SOLVERS.items():
        row: list[Any] = [name]
        for count in (10, 100) if name != "categorical_cem" else ():
            world = swm.World("swm/PushT-v1", count)
            world.set_policy(swm.WorldModelPolicy(model, solver(num_samples=64, n_steps=4)))
            info = world.reset(seed=0)[1]
            with timed() as seconds:
                world.policy.get_action(info)
            row.append(1000 * seconds["wall"])
        rows += [[*row, peak_megabytes()]] * (len(row) > 1)
    print_table(["Solver, 64 samples, 4 rounds", "One plan for 10 envs, ms", "For 100 envs", "Peak MB so far"], rows)


def commands(peer: str | None) -> None:
    def run(python: str, *words: Any) -> list[float]:
        start = time.perf_counter()
        process = subprocess.Popen(
            [python, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=folder
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"Failed: {words}")
        return [time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)]

    suite = REFERENCE.parent / "configs" / "suites" / "example.yaml"
    lines = {
        "collect, 500 episodes": "collect swm/TwoRoom-v1 {n}.h5 --episodes {n}00 --variation *color",
        "inspect --verify": "inspect {n}.h5 --verify",
        "train, 50 steps": "train {n}.h5 model{n} --steps {n}0",
        "testset, 10 scenarios of 50": "testset {suite} {n}.npz --episodes {n}0",
        "evaluate and report, the same": "evaluate {model} out{n} --suite {n}.npz",
        "compare": "compare out{n} out{n} --labels a b --out both{n}",
    }
    with tempfile.TemporaryDirectory() as folder:
        swm_command = partial(run, sys.executable, "-m", "stable_worldmodel")
        rows = [["import", *run(sys.executable, "-c", "import stable_worldmodel"), None, None]]
        rows += [["import, the peer", *run(peer, "-c", "import stable_worldmodel"), None, None]] if peer else []
        rows += [
            [f"swm {word}", *swm_command(*word.split()), None, None] for word in ("--help", "train --help", "envs")
        ]
        for label, line in lines.items():
            sized = [
                [word.format(n=n, suite=suite, model=REFERENCE / "tworoom") for word in line.split()] for n in (5, 50)
            ]
            rows.append([f"swm {label}", *swm_command(*sized[0]), *swm_command(*sized[1])])
    print_table(["Command", "Seconds", "Peak MB", "Ten times the input", "Peak MB"], rows)


if __name__ == "__main__":
    groups = {group.__name__: group for group in (envs, training, planners, commands)}
    flags = parser(__doc__)
    flags.add_argument("--only", choices=groups)
    given = flags.parse_args()
    if given.only:
        groups[given.only](given.peer)
    for name in () if given.only else groups:  # each in a process of its own, for its peak memory
        subprocess.run([sys.executable, __file__, "--only", name, *sys.argv[1:]], check=True)
