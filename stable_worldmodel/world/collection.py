"""Collecting episodes into a dataset: which are still missing, and whether they belong there."""

import pkgutil
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.parallel import cores
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain, require_same
from stable_worldmodel._internal.streams import TEST_BIT, episode_seeds
from stable_worldmodel.data import provenance
from stable_worldmodel.policy import BasePolicy, RandomPolicy
from stable_worldmodel.world.world import MAX_EPISODES, World

if TYPE_CHECKING:
    from stable_worldmodel.data.store import Store

_ADVICE = "Choose another file, or pass overwrite to replace this one."
_REPLAYED = 8


def collect(
    env: str,
    out: str | Path,
    episodes: int = 1000,
    variation: str | list[str] | None = None,
    seed: int = 0,
    variation_values: dict[str, Any] | None = None,
    variation_ranges: dict[str, Any] | None = None,
    variation_held_out: str | list[str] | None = None,
    image_shape: int | tuple[int, int] | str | None = "auto",
    max_episode_steps: int = 100,
    terminate_on_success: bool = True,
    shifts: list[Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    policy: str = "default",
    policy_kwargs: dict[str, Any] | None = None,
    num_envs: int = 16,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Collect episodes into an HDF5 dataset. Run again, it adds only those that are missing.

    Args:
        env: an id from `swm envs`, or that of any Gymnasium env.
        out: the dataset file.
        episodes: how many episodes of this seed the file should hold.
        variation: the factors to draw for each episode: keys, groups, globs such as `*.color`, or `all`.
        seed: names the run. Another seed appends other episodes.
        variation_values: factor to pinned value.
        variation_ranges: factor to the [low, high] that it is drawn from.
        variation_held_out: the factors to draw from outside their training range.
        image_shape: one side or (height, width); `auto` is the env's choice, and null stores no pixels.
        max_episode_steps: episodes are truncated here.
        terminate_on_success: false lets an episode run on after it has reached its goal.
        shifts: shifts to collect under.
        env_kwargs: arguments of the env.
        policy: `default` (the env's collection policy), `random`, another of the env's policies such as
            `expert`, or the import path of a policy class or function.
        policy_kwargs: arguments of the policy's class.
        num_envs: the batch size for a policy that is not portable.
        workers: how many threads; one per core by default.
        scheduler: the address of a Dask scheduler whose workers do the work.
        overwrite: replace the file.
        progress: show a progress bar on a terminal.
    """
    given = {
        "variation": variation,
        "variation_values": variation_values,
        "variation_ranges": variation_ranges,
        "variation_held_out": variation_held_out,
    }
    options = {name: value for name, value in given.items() if value is not None}
    settings: Any = (num_envs, image_shape, max_episode_steps, shifts, terminate_on_success)
    if own := sorted((env_kwargs or {}).keys() & set(checks.parameters(World))):
        raise ValueError(f"{own[0]} is an argument of collect itself, not one of env_kwargs.")
    with ExitStack() as stack:
        world = stack.enter_context(World(env, *settings, **(env_kwargs or {})))
        world.set_policy(_named_policy(world, policy, policy_kwargs))
        client = scheduler and stack.enter_context(
            checks.require("distributed", "dask").Client(scheduler, set_as_default=False)
        )
        collect_into(world, out, episodes, seed, options, overwrite, progress, workers, client or None)
    return Path(out).expanduser()


def _named_policy(world: World, name: Any, arguments: dict[str, Any] | None) -> Any:
    found = name
    if isinstance(name, str) and ("." in name or ":" in name):
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"Cannot import the policy {name!r}: {error}") from error
    elif isinstance(name, str):
        module = sys.modules[type(world.envs).__module__]
        known = {"default": type(world.policy), "random": RandomPolicy} | {
            key.removesuffix("Policy").lower(): value
            for key, value in vars(module).items()
            if isinstance(value, type) and issubclass(value, BasePolicy) and value.__module__ == module.__name__
        }
        if (name := checks.choose("policy", name, known)) == "default" and not arguments:
            return world.policy
        found = known[name]
    if arguments and not isinstance(found, type):
        raise ValueError(f"policy_kwargs are for a policy class, which {name!r} is not.")
    return checks.call("policy argument", found, arguments) if isinstance(found, type) else found


def collect_into(
    world: World,
    path: str | Path,
    episodes: int,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    workers: int | None = None,
    client: Any = None,
) -> None:
    """Add to `path` those of episodes 0 to `episodes` - 1 of the run `seed` that it lacks.

    Args:
        overwrite: replace the file.
        progress: show a progress bar on a terminal.
        workers: how many threads run a portable policy; one per core by default.
        client: a Dask client whose workers run it instead. They need no access to `path`.
    """
    from stable_worldmodel.data.journal import Journal  # a World that only steps needs no HDF5
    from stable_worldmodel.world.waves import run_waves

    count, seed = (
        checks.whole("episodes", episodes, 1, MAX_EPISODES),
        checks.whole("seed", seed, 0, TEST_BIT - 1),
    )
    workers = cores() if workers is None else checks.whole("workers", workers, 1, 4096)
    if client is not None and not world.policy.portable:
        raise ValueError("Only a policy with `portable = True` can run on a cluster; see BasePolicy.")
    record, run = _describe(world, seed, options)
    seeds = episode_seeds(seed, range(count))

    journal = Journal(path, "overwrite" if overwrite else "append")
    with journal, progress_bar("Collecting", count, progress) as advance:
        if journal.stored:
            problem = f"Cannot add to {journal.path}"
            require_same(problem, provenance.shared(journal.stored.provenance), record, _ADVICE)
            seeds = seeds[~np.isin(seeds, _stored_seeds(world, journal.stored, run, options))]
            record = journal.stored.provenance
            if len(seeds) and provenance.set_aside(journal.header, seed):
                raise ValueError(
                    f"{problem}: episodes of seed {seed} were split off or selected away, and would come back. "
                    "Collect with another seed."
                )
        advance(count - len(seeds))
        if not len(seeds):
            return
        with closing(run_waves(world, seeds, options, workers, client)) as waves:
            for wave in waves:
                record = provenance.extended(record, run, journal.count + np.arange(len(wave.lengths)))
                journal.add(wave, journal.header | {"provenance": record})
                advance(len(wave.lengths))


def _describe(world: World, seed: int, options: Any) -> list[dict[str, Any]]:
    """The provenance that a file's episodes share, and that of this run."""
    variation, own = world.envs.split_options(options)
    for name in own.keys() & ("state", "goal_state"):
        if np.ndim(own[name]) > 1 and len(own[name]) > 1:
            raise ValueError(f"When collecting, options[{name!r}] is one state for all episodes, not one per env.")
    record = {
        "world": world.settings(),
        "observations": [key for key in world.single_observation_space if key != "goal" or not world.image_shape],
        "renderer": world.envs.renderer,
    }
    run = {
        "seed": seed,
        "options": options or {},
        "variation": variation.options(),
        "policy": world.policy.settings(),
        "versions": provenance.versions(),
    }
    return plain([record, run])


def _stored_seeds(world: World, stored: "Store", run: dict[str, Any], options: Any) -> np.ndarray:
    """The seeds of this run's episodes in the file. Raises if its seed was collected in another way."""

    def meaning(entry: dict[str, Any]) -> dict[str, Any]:
        given = {name.casefold(): value for name, value in entry["options"].items()}
        held_out = sorted(world.envs.variation_space.select(given.get("variation_held_out") or []))
        own = plain(world.envs.split_options(given)[1])
        return {"variation": entry["variation"], "variation_held_out": held_out, "options": own}

    earlier = [entry for entry in stored.provenance["runs"] if entry["seed"] == run["seed"]]
    if not earlier:
        return np.arange(0)
    problem = f"{stored.path} holds episodes of seed {run['seed']} that were collected in another way"
    advice = f"Another seed appends. {_ADVICE}"
    alike = [entry for entry in earlier if meaning(entry) == meaning(run)] or earlier
    require_same(problem, meaning(alike[0]), meaning(run), advice)
    episodes = np.concatenate([provenance.episodes_of(entry) for entry in alike])
    seeds = stored.read("seed", stored.offsets[episodes])
    if all(entry["policy"] != run["policy"] for entry in alike):
        # A repaired or renamed policy, or one that counts its calls, may go on if it acts as the old one did.
        size = _REPLAYED if world.policy.portable else world.num_envs
        actions = world.rollout(seeds[:size], options, pixels=False).columns["action"][:]
        if not np.array_equal(
            actions, stored.episodes(episodes[:size], ["action"], ["action"]).columns["action"][:], True
        ):
            require_same(problem, {"policy": alike[0]["policy"]}, {"policy": run["policy"]}, advice)
    return seeds
