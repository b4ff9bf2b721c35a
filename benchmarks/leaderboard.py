"""Trains each model with its defaults, and scores it nominally and under each group of shifts.

    python benchmarks/leaderboard.py --out runs/leaderboard

The models of an env share one dataset and one test set. Each trains on one thread, so that their costs compare.
Run again, it goes on where it stopped, and prints the rows that are finished.
"""

import argparse
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from common import CONFIGS, print_table, timed

import stable_worldmodel as swm
from stable_worldmodel.evaluation import Results
from stable_worldmodel.models import MODELS


@dataclass(frozen=True)
class Board:
    env: str
    models: tuple[str, ...]


BOARDS = {
    "tworoom": Board("swm/TwoRoom-v1", tuple(MODELS)),
    "pusht": Board("swm/PushT-v1", ("keypoints", "lewm", "gciql")),
    "cube": Board("swm/OGBCube-v0", ("keypoints", "lewm", "gciql")),
}


def run(name: str, model: str, out: Path, episodes: int) -> None:
    """`swm run`, and then its evaluation again by itself, to time it."""
    folder = out / name / model
    data = out / name / "data.h5"
    suite = CONFIGS / "suites" / f"{name}-groups.yaml"
    training: dict[str, Any] = {"data": data, "num_workers": 0}
    brief = {"suite": {"seed": 1000, "budget": 5}, "episodes": 2}
    swm.run(BOARDS[name].env, folder, model=model, collect={"out": data}, train=training, evaluate=brief)
    with timed() as spent:
        swm.evaluate(folder / "model", folder, suite, episodes=episodes)
    (folder / "seconds.json").write_text(json.dumps(spent["cpu"]))


def print_board(name: str, out: Path) -> None:
    rows = []
    for model in BOARDS[name].models:
        folder = out / name / model
        if not (folder / "seconds.json").exists():
            continue
        scenarios = Results.load(folder).scenarios
        scores = {each.name: round(100 * each.metrics["success"].mean) for each in scenarios}
        if not rows:
            names = list(scores)
            floors = [round(100 * each.floors["random"]["success"].mean) for each in scenarios]
            rows.append(["random actions", *floors, None, None])
        minutes = swm.models.read_card(folder / "model").cost.seconds / 60
        per_episode = json.loads((folder / "seconds.json").read_text()) / sum(each.episodes for each in scenarios)
        rows.append([f"`{model}`", *(scores.get(each) for each in names), minutes, per_episode])
    if rows:
        print_table([BOARDS[name].env, *names, "Training, min", "CPU s a test"], [*rows[1:], rows[0]])


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--out", type=Path, default=Path("runs/leaderboard"))
    flags.add_argument("--envs", nargs="+", choices=BOARDS, default=list(BOARDS))
    flags.add_argument("--models", nargs="*", default=list(MODELS), help="with none, only print")
    flags.add_argument("--episodes", type=int, default=50)
    given = flags.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*collapsed")
    for name in given.envs:
        for model in BOARDS[name].models:
            if model in given.models and not (given.out / name / model / "seconds.json").exists():
                run(name, model, given.out, given.episodes)
    for name in given.envs:
        print_board(name, given.out)


if __name__ == "__main__":
    main()
