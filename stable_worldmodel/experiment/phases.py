"""The three phases of one experiment, with all their arguments settled and checked before the first one starts."""

import copy
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_worldmodel import spaces
from stable_worldmodel._internal.outputs import output_path
from stable_worldmodel._internal.settings import annotations_of, arguments_for
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.base import Simulator
from stable_worldmodel.evaluation import OODEvaluator, evaluate
from stable_worldmodel.evaluation.commands import check_evaluation
from stable_worldmodel.evaluation.standard import color_factors
from stable_worldmodel.experiment.collecting import collect
from stable_worldmodel.trainers import check_training, preflight, train
from stable_worldmodel.variation import CHOICES, Variation
from stable_worldmodel.world import World

Arguments = Mapping[str, Any]
"""The keyword arguments of one command."""

_REHEARSED_EPISODES = 32
_OF_THE_EVALUATOR = annotations_of(OODEvaluator)


@dataclass(frozen=True)
class Phases:
    """The arguments of `collect`, `train` and `evaluate`."""

    collecting: Arguments
    training: Arguments
    evaluating: Arguments

    def check(self) -> None:
        """Raise for all that can be found wrong without doing the work."""
        if self.training.keys() & {"devices", "nodes", "stop_after"}:
            raise ValueError("`run` trains in one process, to the end; for several, or a pause, use `train` itself.")
        if self.evaluating.get("actions"):
            raise ValueError("`actions` is for another library's checkpoint; the model that `run` trains has its own.")
        check_training(**self.training)
        with open_world(self.collecting) as world:
            world.envs.split_options({name: each for name, each in self.collecting.items() if "variation" in name})
            check_evaluation(world, **self.evaluating)
        has_model = Path(self.training["out"]).exists()
        if has_model and not self.collecting["overwrite"]:
            _require_same_data(self.collecting)
        if has_model and self.collecting["overwrite"]:
            if not self.training["overwrite"]:
                raise ValueError("New data would not match the model that is kept; overwrite both, or neither.")
            self._rehearse()

    def _rehearse(self) -> None:
        """Train one step on a few episodes and set up the evaluation, since some errors need data or a model."""
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "data.h5"
            episodes = min(self.collecting["episodes"], _REHEARSED_EPISODES)
            small = {"out": data, "episodes": episodes, "progress": False, "rounds": 0, "train": None, "plan": None}
            collect(**{**self.collecting, **small})
            unwatched = {"wandb": None, "logger": None, "callbacks": None, "progress": False}
            one_step = {"data": data, "out": Path(folder) / "model", "stop_after": 1, **unwatched}
            model = train(**{**self.training, **one_step, "model": copy.deepcopy(self.training["model"])})
            evaluating = {name: value for name, value in self.evaluating.items() if name in _OF_THE_EVALUATOR}
            evaluating.update(model=model, progress=False)
            OODEvaluator(**evaluating)

    def run(self) -> dict[str, Any]:
        """Each phase goes on from what an earlier call has left."""
        collect(**self.collecting)
        train(**self.training)
        return evaluate(**self.evaluating)


def phases_of(run: Arguments) -> Phases:
    """From all the arguments of `run`. What they leave open comes from the env's recipe."""

    def picked(*names: str) -> dict[str, Any]:
        return {name: run[name] for name in names}

    folder = output_path(run["out"])
    data = folder / "data.h5"
    model = folder / "model"

    training: dict[str, Any] = {"data": data, "out": model}
    training |= picked("model", "restyle", "steps", "seed", "device", "overwrite", "progress")
    training |= arguments_for(train, run["train"], "argument of train")
    kind = preflight.model_kind(check_training(**training))

    collecting = {"out": data, **picked("env", "image_shape", "seed", "overwrite", "progress")}
    collecting |= {name: value for name, value in picked("episodes", "variation").items() if value is not None}
    collecting |= arguments_for(collect, run["collect"], "argument of collect")
    with open_world(collecting) as world:
        recipe = world.envs.recipe
        collecting.setdefault("episodes", recipe.episodes)
        collecting.setdefault("max_episode_steps", recipe.episode_length)
        draws_the_usual = bool(world.image_shape) and "variation" not in collecting
        space = world.envs.variation_space
        if draws_the_usual and kind.copes_with_colors_alone:
            collecting["variation"] = color_factors(space)
        elif draws_the_usual:
            collecting["variation"] = list(recipe.variation)
            collecting.setdefault("variation_mix", recipe.variation_mix)
        can_be_redrawn = isinstance(world.envs, Simulator) and not collecting.get("shifts")

    reads_the_frames = not training.get("observations")
    if draws_the_usual and can_be_redrawn and reads_the_frames and training["restyle"] and kind.learns_scenery:
        training.setdefault("restyle_factors", _unchosen_appearance(space, collecting))

    evaluating = {"model": model, "out": folder, "episodes": run["test_episodes"]}
    evaluating |= picked("suite", "device", "progress")
    evaluating |= arguments_for(evaluate, run["evaluate"], "argument of evaluate")
    return Phases(collecting, training, evaluating)


def _unchosen_appearance(space: spaces.Dict, collecting: Arguments) -> list[str]:
    """The appearance factors of which the user has said nothing."""
    choices = {name: collecting[name] for name in CHOICES if name in collecting and name != "variation"}
    chosen = Variation(space, choices, always=())
    keys = [key for key, leaf in space.leaves.items() if leaf.kind == "appearance"]
    return [key for key in keys if key not in chosen.pinned and key not in chosen.ranges]


def open_world(collecting: Arguments) -> World:
    """A World like the one that collects."""
    return World(collecting["env"], image_shape=collecting["image_shape"], env_kwargs=collecting.get("env_kwargs"))


def _require_same_data(collecting: Arguments) -> None:
    """Collection would add episodes to other data, and the model beside it would no longer match."""
    path = Path(collecting["out"])
    if not path.exists():
        return
    with EpisodeReader(path) as stored:
        origin = stored.origin
        if origin is None:
            return  # `collect` says why it cannot add to such a file
        episodes = len(stored.lengths) + sum(len(run.diverged) for run in origin.runs)
    has_other_seeds = origin.seeds != [collecting["seed"]] and not collecting.get("rounds")
    if has_other_seeds or episodes != collecting["episodes"]:
        raise ValueError(
            f"{path.parent} holds a run on {episodes} episodes of {origin.world.env_name}, "
            f"seed {', '.join(map(str, origin.seeds))}. Choose another folder, or pass overwrite to replace it."
        )
