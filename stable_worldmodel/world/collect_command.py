"""`swm.collect`: from an env's name to a dataset."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import ImageShape, Share, typed
from stable_worldmodel.data.provenance import Provenance
from stable_worldmodel.envs.making import make_policy
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.policy import RandomPolicy
from stable_worldmodel.world.collection import USUAL_MAX_DIVERGED, EpisodeCount, RunSeed, WorkerCount, collect_into
from stable_worldmodel.world.world import EnvCount, StepCount, World

_OWN_ARGUMENTS = ("num_envs", "image_shape", "max_episode_steps", "shifts", "terminate_on_success")


@typed
def collect(
    env: str | Path,
    out: str | Path,
    episodes: EpisodeCount = 1000,
    variation: str | list[str] | None = None,
    seed: RunSeed = 0,
    variation_values: dict[str, Any] | None = None,
    variation_ranges: dict[str, Any] | None = None,
    variation_held_out: str | list[str] | None = None,
    image_shape: ImageShape | Literal["auto"] | None = "auto",
    max_episode_steps: StepCount = 100,
    terminate_on_success: bool = True,
    shifts: list[Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    policy: Any = "default",
    policy_kwargs: dict[str, Any] | None = None,
    num_envs: EnvCount = 16,
    workers: WorkerCount | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    max_diverged: Share = USUAL_MAX_DIVERGED,
    format: str | None = None,
    variation_mix: bool = False,
) -> Path:
    """Collect episodes into an HDF5 dataset. Run again, it adds only those that are missing.

    Args:
        env: an id from `swm envs`, that of any Gymnasium env, or an MJCF or URDF file.
        out: the dataset file.
        episodes: how many episodes of this seed to run.
        variation: the factors to draw for each episode: keys, groups, globs such as `*.color`, or `all`.
        seed: names the run. Another seed appends other episodes.
        variation_values: factor to pinned value.
        variation_ranges: factor to the [low, high] that it is drawn from.
        variation_held_out: the factors to draw from outside their training range.
        image_shape: one side or (height, width); `auto` is the env's choice, and null stores no pixels.
        max_episode_steps: episodes are truncated here.
        terminate_on_success: false lets an episode run on after it has reached its goal.
        shifts: shifts to collect under.
        env_kwargs: arguments of the env, such as `camera`, `depth` and `masks`.
        policy: `default` (the env's collection policy), `random`, `smooth`, another of the env's policies such
            as `expert`, or the import path of a policy class or function.
        policy_kwargs: arguments of the policy's class.
        num_envs: the batch size for a policy that is not portable.
        workers: how many cores to use; all by default.
        scheduler: the address of a Dask scheduler whose workers do the work.
        overwrite: replace the dataset, once the new one is whole.
        progress: show a progress bar on a terminal.
        max_diverged: the share of episodes that may be left out because their simulation became unstable.
        format: `hdf5`, the only one.
        variation_mix: leave each factor of geometry or physics in `variation` at its default in half of the episodes.
    """
    given = {
        "variation": variation,
        "variation_values": variation_values,
        "variation_ranges": variation_ranges,
        "variation_held_out": variation_held_out,
        "variation_mix": variation_mix or None,
    }
    options = {name: value for name, value in given.items() if value is not None}
    with ExitStack() as stack:
        world = _new_world(
            env, env_kwargs or {}, num_envs, image_shape, max_episode_steps, shifts, terminate_on_success
        )
        stack.enter_context(world)
        stored = None if overwrite else _stored_provenance(out)
        if stored is not None:
            world = stack.enter_context(_continuing(world, stored))
            policy = _continuing_policy(policy, stored, seed)
        world.set_policy(make_policy(world.envs, policy, policy_kwargs))
        client = None
        if scheduler:
            client = stack.enter_context(checks.require("distributed", "dask").Client(scheduler, set_as_default=False))
        collect_into(
            world,
            out,
            episodes,
            seed=seed,
            options=options,
            overwrite=overwrite,
            progress=progress,
            workers=workers,
            client=client,
            max_diverged=max_diverged,
            format=format,
        )
    return Path(out).expanduser()


def _new_world(env: str | Path, env_kwargs: Mapping[str, Any], *arguments: Any) -> World:
    try:
        return World(env, *arguments, env_kwargs=env_kwargs)
    except ValueError as error:
        misplaced = [name for name in _OWN_ARGUMENTS if name in env_kwargs and name in str(error)]
        if misplaced:
            raise ValueError(f"{misplaced[0]} is an argument of collect itself, not one of env_kwargs.") from error
        raise


def _stored_provenance(path: str | Path) -> Provenance | None:
    from stable_worldmodel.data.hdf5.store import Store  # a World that only steps needs no HDF5

    with suppress(OSError, ValueError), Store(path) as store:  # the writer will say what is wrong with a file
        return store.header.provenance
    return None


def _continuing(world: World, stored: Provenance) -> World:
    """The World that the same arguments stood for when the file was begun, where defaults have changed since."""
    asked = world.to_settings()
    settings = replace(asked, renderer=stored.renderer)
    if stored.is_of_version_0_2:
        former = WorldSettings.from_json({"env_name": asked.env_name, **asked.env_kwargs})
        settings = replace(settings, env_kwargs=former.env_kwargs, channels_last=former.channels_last)
    if settings == asked:
        return world
    return World.from_settings(replace(settings, shifts=tuple(world.pipeline.specs)), world.num_envs)


def _continuing_policy(policy: Any, stored: Provenance, seed: int) -> Any:
    """In version 0.2.0, an env without a policy of its own was explored with white noise."""
    names = [run.policy.get("name") for run in stored.runs if run.seed == seed]
    was_random = stored.is_of_version_0_2 and RandomPolicy().settings()["name"] in names
    return RandomPolicy if policy == "default" and was_random else policy
