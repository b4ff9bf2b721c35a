"""Data that improves itself: collect, train, collect with the planner, and repeat."""

import zlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from stable_worldmodel._internal.settings import arguments_for, between, typed
from stable_worldmodel.trainers import training
from stable_worldmodel.world.collect_command import collect
from stable_worldmodel.world.collection import EpisodeCount, RunSeed

_SET_BY_THE_LOOP = ("data", "out", "overwrite", "stop_after", "devices", "nodes")


@typed
def collect_in_rounds(
    env: str | Path,
    out: str | Path,
    episodes: EpisodeCount = 1000,
    rounds: Annotated[int, between(1, 100)] = 3,
    train: dict[str, Any] | None = None,
    plan: dict[str, Any] | None = None,
    seed: RunSeed = 0,
    overwrite: bool = False,
    progress: bool = True,
    **collecting: Any,
) -> Path:
    """Collect with the env's policy, and then in each round train on all episodes so far and collect with the planner.

    The models lie beside the dataset, in the folder `<name>-rounds`. Run again, it goes on where it stopped.

    Args:
        episodes: in all. The first policy and each round get equal shares.
        rounds: how many times to train and to collect with the planner.
        train: arguments of `train`.
        plan: planner settings. `action_noise`, 0.2 by default, is the exploration.
        collecting: further arguments of `collect`. A `policy` collects only the first share.
    """
    from stable_worldmodel import models, planning  # here, so that `swm collect --help` loads no torch

    out = Path(out).expanduser()
    folders = [out.with_name(f"{out.stem}-rounds") / str(number) for number in range(1, rounds + 1)]
    shares = [len(share) for share in np.array_split(np.empty((episodes, 0)), rounds + 1)]
    plan = {"action_noise": 0.2} | (plan or {})
    train = {"seed": seed, "progress": progress} | arguments_for(training.train, train, "argument of train")

    if min(shares) < 2:
        raise ValueError(f"{rounds} rounds need at least {2 * (rounds + 1)} episodes, not {episodes}.")
    if fixed := [name for name in _SET_BY_THE_LOOP if name in train]:
        raise ValueError(f"Collecting in rounds trains in one process, and chooses {fixed[0]} itself.")
    planning.check_plan(plan)
    for folder in folders:
        training.check_training(data=out, out=folder, **train)

    collect(env, out, shares[0], seed=seed, overwrite=overwrite, progress=progress, **collecting)
    for number, (folder, share) in enumerate(zip(folders, shares[1:], strict=True), start=1):
        round_seed = zlib.crc32(f"{seed}/round {number}".encode()) >> 1
        # Once a round has episodes in the file, only the model that made them can go on with it.
        if round_seed not in _run_seeds(out):
            training.train(out, folder, overwrite=True, **train)
        elif not models.holds_model(folder):
            raise ValueError(f"{out} has episodes of round {number}, but its model, {folder}, is gone. Pass overwrite.")
        policy = planning.WorldModelPolicy(folder, **{"device": train.get("device", "auto")} | plan)
        planned: dict[str, Any] = collecting | {"policy": policy, "policy_kwargs": None}
        collect(env, out, share, seed=round_seed, progress=progress, **planned)
    return out


def _run_seeds(path: Path) -> list[int]:
    from stable_worldmodel.data.reader import EpisodeReader

    with EpisodeReader(path) as dataset:
        return dataset.origin.seeds if dataset.origin else []
