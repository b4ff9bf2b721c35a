"""From what the user gave to the source of the test episodes: which env, which suite, live or recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.evaluation.agent import Agent
from stable_worldmodel.evaluation.arguments import Goals
from stable_worldmodel.evaluation.sources import held_out
from stable_worldmodel.evaluation.sources.base import EpisodeSource
from stable_worldmodel.evaluation.sources.live import LiveSource, agent_entries
from stable_worldmodel.evaluation.sources.recorded import RecordedSource, recorded_entries
from stable_worldmodel.evaluation.sources.restoring import Restorer
from stable_worldmodel.evaluation.staging import GOAL_OFFSET, completed
from stable_worldmodel.evaluation.standard import build_suite
from stable_worldmodel.evaluation.suite import Suite, located
from stable_worldmodel.evaluation.testsets import TestSet, load_suite, open_world, world_settings
from stable_worldmodel.models import WorldModel
from stable_worldmodel.models.adopted import AwaitingEnv
from stable_worldmodel.planning import WorldModelPolicy, ceiling_policy
from stable_worldmodel.policy import BasePolicy
from stable_worldmodel.world import World
from stable_worldmodel.world.replay import require_same_picture


@dataclass(frozen=True)
class Request:
    """The arguments of OODEvaluator that decide the episodes. A `world` settles the env, whatever else is named."""

    suite: Suite | TestSet | Mapping[str, Any] | str | Path | None = None
    env: str | None = None
    episodes: int | None = None
    seed: int | None = None
    goals: Goals | None = None
    data: Path | None = None
    state_column: str | None = None
    image_shape: Any = "auto"
    ceiling: bool = False
    world: WorldSettings | None = None


def in_its_env(adopted: AwaitingEnv, request: Request) -> WorldModel:
    """Complete a network that was adopted without an env, with the one that it will be tested in."""
    given = None if request.suite is None else load_suite(request.suite)
    suite = given if isinstance(given, Suite) else Suite()
    settings = given.world if isinstance(given, TestSet) else None
    if settings is None and (request.env or suite.env):
        settings = world_settings(Suite(request.env, env_kwargs=suite.env_kwargs) if request.env else suite)
    if settings is None and request.data is not None:
        with EpisodeReader(request.data) as reader:
            settings = reader.origin.world if reader.origin else None
    if settings is None:
        raise ValueError("Name the `env` to evaluate in, or pass `data` to `adopt`: the network itself does not say.")
    name = settings.env_name
    name = settings.scene.locate(name) if settings.scene else registry.resolve(name, settings.origin)
    return adopted.in_env(env=name, env_kwargs=dict(settings.env_kwargs))


def open_source(agent: Agent, request: Request) -> EpisodeSource:
    given = None if request.suite is None else load_suite(request.suite)
    if isinstance(given, TestSet):
        return _frozen(agent, given, request)
    reader = None if request.data is None else EpisodeReader(request.data)
    world = _world(agent, given, reader, request)
    restorer = _restorer(agent, reader, world, request) if reader is not None and world else None
    if reader is not None and restorer is None:
        return _recorded(agent, given, reader, request)
    assert world is not None
    if request.state_column is not None and restorer is None:
        raise ValueError("`state_column` names a column of `data`, and there is none.")

    if given is None:
        # The nominal scenario keeps what all training episodes were pinned to.
        pins = agent.seen.pinned if reader is None else {}
        pins = {key: value for key, value in pins.items() if key in world.envs.variation_space.leaves}
        given = build_suite(world.envs, agent_entries(agent, world), variation_values=pins or None)
    suite = given.resized(request.episodes, request.seed, request.goals)
    if agent.model and not agent.model.spec.has_goal and world.envs.has_task and agent.can_act(world.envs):
        suite = replace(suite, goals="task")  # it plans for the reward, which belongs to the env's own task
    _require_fit(agent, completed(suite, world.envs), world, request)
    if restorer is None:
        return _live(agent, TestSet.draw(suite, world), world, request)
    with restorer.reader:
        testset, origin = held_out.restored(suite, restorer, agent.trained_on, world)
    return LiveSource(agent, testset, world, origin, _ceiling(agent, world, request))


def _frozen(agent: Agent, testset: TestSet, request: Request) -> LiveSource:
    if (request.episodes, request.seed, request.goals, request.data) != (None, None, None, None):
        raise ValueError("A frozen test set has its own episodes; `episodes`, `seed`, `goals` and `data` do not apply.")
    if request.state_column is not None:
        raise ValueError("`state_column` names a column of `data`, which a frozen test set does not take.")
    settings = testset.world
    if settings is None:
        raise ValueError(f"{testset.suite.source} holds clips of a recording; give that recording as `data`.")
    if request.env is not None:
        require_same_env(testset.suite.source, settings, world_settings(Suite(request.env)))
    world = open_world(_drawn_for(agent, settings), agent.image_shape(request.image_shape))
    _require_fit(agent, testset.suite, world, request)
    return _live(agent, testset, world, request)


def _live(agent: Agent, testset: TestSet, world: World, request: Request) -> LiveSource:
    overlap = agent.trained_on.holds_test_episodes(testset.seeds, testset.actions)
    if overlap.any():
        raise ValueError(
            f"The model was trained on {overlap.sum()} of the {len(overlap)} test episodes, as an exported test set "
            "holds them. Test it on others, such as those of another `seed`."
        )
    return LiveSource(agent, testset, world, ceiling=_ceiling(agent, world, request))


def _recorded(agent: Agent, suite: Suite | None, reader: EpisodeReader, request: Request) -> RecordedSource:
    if agent.model is None or not agent.model.predicts:
        raise ValueError(f"{reader.path} cannot be replayed in an env, so it takes a world model that predicts.")
    if request.ceiling or request.goals:
        raise ValueError(f"{reader.path} cannot be replayed in an env, so `ceiling` and `goals` do not apply.")
    suite = suite or build_suite(None, recorded_entries(agent.model, reader))
    _require_one_model_step(agent, suite)
    return RecordedSource(agent, suite.resized(request.episodes, request.seed), reader, request.state_column)


def require_same_env(source: str, wanted: WorldSettings, given: WorldSettings) -> None:
    """Raise unless both name one env, whatever its arguments."""
    if not replace(wanted, env_kwargs={}).same_env(replace(given, env_kwargs={})):
        edited = ", whose content differs" if wanted.scene and given.scene else ""
        raise ValueError(f"{source} is for {wanted.env_name}, not {given.env_name}{edited}.")


def _world(agent: Agent, suite: Suite | None, reader: EpisodeReader | None, request: Request) -> World | None:
    """The env to test in: the one that is named, else the dataset's, else the model's. None for a mere recording."""
    if request.world is not None:
        return open_world(request.world, request.world.image_shape)
    named = None if request.env is None else world_settings(Suite(request.env))
    if suite is not None and suite.env is not None:
        if named is not None:
            require_same_env(suite.source, world_settings(suite), named)
        named = replace(world_settings(suite), env_kwargs={})
    if reader is not None and "sim_state" not in reader.columns and (named is None or reader.origin):
        return None
    recorded = reader.origin.world if reader is not None and reader.origin else agent.world
    settings = named or recorded
    if settings is None:
        raise ValueError("Name the `env` to evaluate in, or a dataset as `data`: the model's own data did not say.")
    if named is not None and recorded is not None and _same_kind(named, recorded):
        settings = replace(recorded, env_name=named.env_name, scene=named.scene, origin=named.origin)

    needed = agent.model.card.env_kwargs if agent.model else {}
    own = (suite.env_kwargs if suite else None) or {}
    settings = replace(settings, env_kwargs={**settings.env_kwargs, **needed, **own})
    with located(suite.source if suite else ""):
        world = open_world(settings, agent.image_shape(request.image_shape))
    if reader is not None and recorded is None and "style" not in settings.env_kwargs:
        return _in_style_of(reader, world, request.state_column)
    return world


def _restorer(agent: Agent, reader: EpisodeReader, world: World, request: Request) -> Restorer | None:
    """None if the env cannot stand in for the file, whose own frames and vectors are then scored."""
    restorer = Restorer.of(reader, world.envs, request.state_column)
    problem = None if restorer else f"{world.env_name} cannot be set to a state column of {reader.path}"
    if restorer and reader.origin is None and not reader.shifts:
        cameras = list(world.envs.views) if agent.policy.reads_pixels else []
        differing = restorer.differing_entry(agent.reads or cameras)
        if differing:
            problem = f"{world.env_name}, set to the states of {reader.path}, does not give the file's {differing!r}"
    if problem is None:
        return restorer
    world.close()
    if request.env is not None or agent.model is None:
        raise ValueError(f"{problem}, so it cannot be scored on control. Name no env to score a model's prediction.")
    return None


def _same_kind(first: WorldSettings, second: WorldSettings) -> bool:
    """Scene files count as one kind, since one may be the other, moved or edited."""
    are_scenes = registry.is_scene_file(first.env_name) and registry.is_scene_file(second.env_name)
    return are_scenes or first.env_name == second.env_name


def _in_style_of(reader: EpisodeReader, world: World, state_column: str | None) -> World:
    """Of the env's styles, the one that draws another program's dataset most alike."""
    settings = world.to_settings()

    def error(styled: World) -> float:
        restorer = Restorer.of(reader, styled.envs, state_column)
        return restorer.picture_error() if restorer else 0.0

    styles = getattr(world.envs, "styles", ())
    variants = [replace(settings, env_kwargs={**settings.env_kwargs, "style": style}) for style in styles]
    return min([world, *(open_world(each, world.image_shape) for each in variants)], key=error)


def _drawn_for(agent: Agent, settings: WorldSettings) -> WorldSettings:
    """A test set's env, with the arguments that only change its picture as the model knows them."""
    if agent.model is None:
        return settings
    arguments = dict(settings.env_kwargs)
    trained = agent.world
    if trained is not None and _same_kind(trained, settings):
        if trained.env_kwargs != arguments:
            with open_world(trained) as world:
                of_picture = world.envs.picture_arguments
            arguments = {name: value for name, value in arguments.items() if name not in of_picture}
            arguments |= {name: value for name, value in trained.env_kwargs.items() if name in of_picture}
        settings = replace(settings, renderer=trained.renderer, channels_last=trained.channels_last)
    return replace(settings, env_kwargs=arguments | agent.model.card.env_kwargs)


def _ceiling(agent: Agent, world: World, request: Request) -> BasePolicy | None:
    if not request.ceiling:
        return None
    if not isinstance(agent.policy, WorldModelPolicy) or not agent.can_act(world.envs):
        raise ValueError("`ceiling` runs a model's planner on the true simulator, and there is no planner here.")
    return ceiling_policy(agent.policy, world.to_settings())


def _require_one_model_step(agent: Agent, suite: Suite) -> None:
    if (suite.goal_offset or GOAL_OFFSET) < agent.frameskip:
        raise ValueError(f"{suite.source}: goal_offset is shorter than one step of the model, {agent.frameskip}.")


def _require_fit(agent: Agent, suite: Suite, world: World, request: Request) -> None:
    """Raise unless the agent can be scored in this world."""
    env = world.envs
    _require_one_model_step(agent, suite)
    if agent.world is not None and not _same_kind(agent.world, world.to_settings()):
        raise ValueError(f"The model was trained in {agent.world.env_name}, not in {world.env_name}.")
    if not (agent.can_act(env) or agent.predicts_states):
        if agent.model is None:
            raise ValueError(f"{world.env_name} has no goal or reward by which to score a policy.")
        cause = "the model predicts no reward to plan for" if env.has_reward else "neither has it a reward"
        raise ValueError(
            f"There is nothing to score: {world.env_name} sets the model no goal, {cause}, and the model reads no "
            "state off its predictions. Train with a `state_column`, or give a dataset of the env as `data`."
        )
    if agent.model is None:
        return
    agent.policy.set_env(env)  # raises if the actions differ
    if agent.can_act(env) and env.has_goal and suite.goals != "task" and not agent.model.spec.has_goal:
        raise ValueError(f"{suite.source} sets goals, and the model plans for reward; use `goals: task`.")
    reference = agent.model.card.reference
    if reference and isinstance(env, Simulator) and agent.world and agent.world.same_env(world.to_settings()):
        leaves = env.variation_space.leaves
        factors = {key: np.array([each], leaves[key].dtype) for key, each in reference.factors.items() if key in leaves}
        frame = reference.pixels(agent.model.spec.image_shape)
        require_same_picture(env, np.array([reference.state]), factors, frame[None], "the model's training data")
