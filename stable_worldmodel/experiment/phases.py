"""The three phases of one experiment, with all their arguments settled and checked before the first one starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_worldmodel._internal.settings import arguments_for
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.evaluation import evaluate
from stable_worldmodel.evaluation.commands import check_evaluation
from stable_worldmodel.evaluation.standard import color_factors
from stable_worldmodel.trainers import check_training, train
from stable_worldmodel.world import World, collect

Arguments = Mapping[str, Any]
"""The keyword arguments of one command."""


@dataclass(frozen=True)
class Phases:
    """The arguments of `collect`, `train` and `evaluate`."""

    collecting: Arguments
    training: Arguments
    evaluating: Arguments

    def run(self) -> dict[str, Any]:
        """Each phase goes on from what an earlier call has left."""
        collect(**self.collecting)
        train(**self.training)
        return evaluate(**self.evaluating)


def settle(usual: Phases, overrides: Phases) -> Phases:
    """Fill in what the env's recipe says, and raise for all that can be found wrong without doing the work."""
    collecting = {**usual.collecting, **arguments_for(collect, overrides.collecting, "argument of collect")}
    training = {**usual.training, **arguments_for(train, overrides.training, "argument of train")}
    evaluating = {**usual.evaluating, **arguments_for(evaluate, overrides.evaluating, "argument of evaluate")}
    if training.keys() & {"devices", "nodes", "stop_after"}:
        raise ValueError("`run` trains in one process, to the end; for several, or a pause, use `train` itself.")

    with World(
        collecting["env"], image_shape=collecting["image_shape"], env_kwargs=collecting.get("env_kwargs")
    ) as world:
        recipe = world.envs.recipe
        defaults: dict[str, Any] = {"episodes": recipe.episodes, "max_episode_steps": recipe.episode_length}
        if world.image_shape:
            defaults["variation"] = color_factors(world.envs.variation_space)
        collecting = defaults | collecting
        check_training(**training)
        check_evaluation(world, **evaluating)
        if Path(training["out"]).exists() and not collecting["overwrite"]:
            _require_same_data(collecting)
    return Phases(collecting, training, evaluating)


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
    if (origin.seeds, episodes) != ([collecting["seed"]], collecting["episodes"]):
        raise ValueError(
            f"{path.parent} holds a run on {episodes} episodes of {origin.world.env_name}, "
            f"seed {', '.join(map(str, origin.seeds))}. Choose another folder, or pass overwrite to replace it."
        )
