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
from common import CONFIGS, REFERENCE, print_table, timed

import stable_worldmodel as swm
from stable_worldmodel.evaluation import Results
from stable_worldmodel.models import MODELS

COST = "seconds.json"


@dataclass(frozen=True)
class Board:
    env: str
    models: tuple[str, ...]


BOARDS = {
    "tworoom": Board("swm/TwoRoom-v1", tuple(MODELS)),
    "pusht": Board("swm/PushT-v1", ("keypoints", "lewm", "gciql")),
    "cube": Board("swm/OGBCube-v0", ("keypoints", "lewm", "gciql")),
}


def train(name: str, model: str, out: Path) -> Path:
    """`swm run`, on the env's one dataset and with hardly any evaluation."""
    folder = out / name / model
    data = out / name / "data.h5"
    training: dict[str, Any] = {"data": data, "num_workers": 0}
    brief = {"suite": {"seed": 1000, "budget": 5}, "episodes": 2}
    collecting: dict[str, Any] = {"out": data}
    if MODELS[model].copes_with_colors_alone:  # it gets the others' data all the same
        recipe = swm.World(BOARDS[name].env).envs.recipe
        collecting |= {"variation": list(recipe.variation), "variation_mix": recipe.variation_mix}
    swm.run(BOARDS[name].env, folder, model=model, collect=collecting, train=training, evaluate=brief)
    return folder / "model"


def score(name: str, trained: Path, folder: Path, episodes: int) -> None:
    with timed() as spent:
        swm.evaluate(trained, folder, CONFIGS / "suites" / f"{name}-groups.yaml", episodes=episodes)
    cost = swm.models.read_card(trained).cost
    (folder / COST).write_text(json.dumps({"training": cost.seconds, "testing": spent["cpu"]}))


def print_board(name: str, out: Path) -> None:
    rows = []
    for model in BOARDS[name].models:
        folder = out / name / model
        if not (folder / COST).exists():
            continue
        scenarios = Results.load(folder).scenarios
        scores = {each.name: round(100 * each.metrics["success"].mean) for each in scenarios}
        if not rows:
            names = list(scores)
            floors = [round(100 * each.floors["random"]["success"].mean) for each in scenarios]
            rows.append(["random actions", *floors, None, None])
        seconds = json.loads((folder / COST).read_text())
        per_episode = seconds["testing"] / sum(each.episodes for each in scenarios)
        rows.append([f"`{model}`", *(scores.get(each) for each in names), seconds["training"] / 60, per_episode])
    if rows:
        print_table([BOARDS[name].env, *names, "Training, min", "CPU s a test"], [*rows[1:], rows[0]])


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--out", type=Path, default=Path("runs/leaderboard"))
    flags.add_argument("--envs", nargs="+", choices=BOARDS, default=list(BOARDS))
    flags.add_argument("--models", nargs="*", default=list(MODELS), help="with none, only print")
    flags.add_argument("--episodes", type=int, default=50)
    flags.add_argument("--shipped", action="store_true", help="take the default models from models/")
    given = flags.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*collapsed")
    for name in given.envs:
        for model in BOARDS[name].models:
            folder = given.out / name / model
            if model in given.models and not (folder / COST).exists():
                is_shipped = given.shipped and model == "keypoints"
                score(name, REFERENCE / name if is_shipped else train(name, model, given.out), folder, given.episodes)
    for name in given.envs:
        print_board(name, given.out)


if __name__ == "__main__":
    main()
