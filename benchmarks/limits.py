"""How far the headline jobs are from what this machine could do at best, both measured in this run.

A limit counts only the work that no implementation can skip, so none can reach it.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paper
import pymunk
import torch
from commands import process
from common import milliseconds, parser, print_table, run_jobs, timed
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

import stable_worldmodel as swm
from stable_worldmodel._internal.parallel import cores
from stable_worldmodel.envs.pusht.physics import DT, SUBSTEPS
from stable_worldmodel.models.running import fast_math

Row = list[Any]


def cpu_seconds(call: Callable[[], Any]) -> float:
    return min(milliseconds(call)["cpu"] for _ in range(3)) / 1000


def physics() -> float:
    """One PushT step of Chipmunk alone: walls, a block of two boxes and a disc, with nothing touching."""
    space, block, agent = pymunk.Space(), pymunk.Body(1, 3000), pymunk.Body(body_type=pymunk.Body.KINEMATIC)
    block.position, agent.position = (250, 250), (50, 50)
    corners = [(0, 0), (512, 0), (512, 512), (0, 512)]
    space.add(*(pymunk.Segment(space.static_body, corners[i - 1], corners[i], 2) for i in range(4)))
    space.add(block, agent, pymunk.Circle(agent, 15), *(pymunk.Poly.create_box(block) for _ in range(2)))
    step, handle = pymunk._chipmunk.lib.cpSpaceStep, space._space
    stepping, calling = (cpu_seconds(lambda dt=dt: [step(handle, dt) for _ in range(1000)]) for dt in (DT, 0.0))
    return SUBSTEPS * (stepping - calling) / 1000  # a step of no length returns at once


def frame(side: int) -> float:
    """Reading a frame's bytes once and writing them once, in the cache."""
    source, target = np.ones((2, 2**18 // side**2, side, side, 3), np.uint8)
    return cpu_seconds(lambda: np.copyto(target, source)) / len(source)


def stored(size: float, folder: str) -> float:
    data = np.random.default_rng(0).bytes(2**26)
    with timed() as spent, (Path(folder) / "bytes").open("wb") as file:
        file.write(data)
        os.fsync(file.fileno())
    return spent["cpu"] * size / len(data)


def gathered(side: int) -> float:
    """A clip of four raw frames, picked at random from a gigabyte of memory."""
    frames, rng = np.ones((2**30 // (3 * side**2), side, side, 3), np.uint8), np.random.default_rng(0)
    batch = frames[:256].copy()
    return cpu_seconds(lambda: frames.take(rng.integers(len(frames), size=256), 0, batch, "clip")) / 64


def data_jobs(folder: str) -> list[Row]:
    rows = []
    for env, side, episodes in [("swm/PushT-v1", 64, 1000), ("swm/PushT-v1", 224, 400), ("swm/TwoRoom-v1", 64, 4000)]:
        job = {"name": f"{episodes}.h5", "env": env, "side": side}
        made, stepped, read = run_jobs(
            None,
            folder,
            {"job": "collect", **job, "episodes": episodes},
            {"job": "step", **job, "count": 1},
            {"job": "load", "name": job["name"], "batches": 40_000 // side},
        )
        moving, case = frame(side) + physics() * ("PushT" in env), f"{env}, {side} px"
        rows += [
            [
                f"Collect a row, {case}",
                made["cpu"] / made["rows"],
                moving + stored(made["bytes"] / made["rows"], folder),
            ],
            [f"Step one env, {case}", stepped["cpu"] / 1000, moving],
            [f"Load a clip, {case}", read["cpu"] / read["clips"], gathered(side)],
        ]
    return [[name, 1e6 * ours, 1e6 * limit, ours / limit] for name, ours, limit in sorted(rows)]


class Operations(TorchDispatchMode):
    """Counts those of matrix products, convolutions and attention."""

    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **keywords or {})
        if formula := flop_registry.get(function._overloadpacket):
            self.count += formula(*arguments, **keywords or {}, out_val=result)
        return result


def model_jobs(folder: str) -> list[Row]:
    (model, loss), plan = paper.learner("lewm"), paper.planner("cem")

    def learn() -> None:
        with fast_math(torch.device("cpu")):
            total = loss()
        total.backward()

    torch.set_num_threads(1)
    with fast_math(torch.device("cpu")):
        square = torch.randn(1024, 1024)
        square = square @ square / 32
    peak = cores() * 2 * 1024**3 / cpu_seconds(lambda: square @ square)
    torch.set_num_threads(cores())
    jobs = {
        "`swm run`": lambda: swm.run(out=Path(folder) / "run", device="cpu", overwrite=True, progress=False),
        "Paper-size LeWM, one plan": lambda: plan(paper.SOLVERS["cem"]),
        "Paper-size LeWM, a step's gradient": lambda: (model.train(), learn()),
    }
    rows = []
    for name, job in jobs.items():
        with Operations() as operations:
            job()
        with timed() as spent:
            job()
        rows.append([name, spent["wall"], operations.count / peak, spent["wall"] * peak / operations.count])
    return rows


def start_up() -> Row:
    """Registering the env ids takes Gymnasium."""
    ours, limit = (
        min(process(sys.executable, "-c", f"import {name}")[0] for _ in range(9))
        for name in ("stable_worldmodel", "gymnasium")
    )
    return ["`import stable_worldmodel`", ours, limit, ours / limit]


if __name__ == "__main__":
    parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print_table(["Job", "Ours, CPU µs", "Limit", "Ours over the limit"], data_jobs(temporary))
        print_table(["Job", "Ours, seconds", "Limit", "Ours over the limit"], [start_up(), *model_jobs(temporary)])
