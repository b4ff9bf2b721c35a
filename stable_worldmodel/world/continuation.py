"""Adding to a stored dataset: whether a run belongs there, and which of its episodes are missing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stable_worldmodel._internal.records import plain, require_same
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.provenance import Provenance, Run
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import CLEAN, LABEL, Episodes, scene_of
from stable_worldmodel.policy import ReplayPolicy
from stable_worldmodel.variation import take
from stable_worldmodel.world.replay import require_same_picture

if TYPE_CHECKING:
    from stable_worldmodel.world.world import World

_ADVICE = "Choose another file, or pass overwrite to replace this one."
_REPLAYED_EPISODES = 8
_REPLAYED_STEPS = 10


def in_stored_factors(options: Mapping[str, Any] | None, stored: Store, world: World) -> Mapping[str, Any] | None:
    """For a file of version 0.2.0, a group or glob stands for the factors that it stood for then."""
    if not options or not _is_of_version_0_2(stored):
        return options
    space = world.envs.variation_space
    narrowed = dict(options)
    for name in options.keys() & {"variation", "variation_held_out"}:
        patterns = [options[name]] if isinstance(options[name], str) else options[name] or []
        keys = space.select(patterns)
        known = [key for key in keys if LABEL + key in stored.columns or key in patterns]
        if known != keys:
            narrowed[name] = known
    return narrowed


def _is_of_version_0_2(stored: Store) -> bool:
    return stored.header.provenance is not None and stored.header.provenance.is_of_version_0_2


def missing_seeds(world: World, stored: Store, asked: Provenance, run: Run, seeds: np.ndarray) -> np.ndarray:
    """Those of a run's episode seeds that the file has never had. Raises if the run does not belong there."""
    problem = f"Cannot add to {stored.path}"
    provenance = stored.header.provenance
    if provenance is None:
        raise ValueError(f"{problem}: no World collected its episodes. {_ADVICE}")
    facts = asked.shared()
    if provenance.is_of_version_0_2:  # which knew a scene by its path, and dropped observations that are text
        facts |= {"env_name": asked.world.env_name, "observations": sorted(provenance.observations)}
    require_same(problem, provenance.shared(), facts, _ADVICE)

    earlier = _earlier_runs(world, stored, provenance, run)
    episodes = np.concatenate([np.arange(0), *(each.episode_numbers() for each in earlier)])
    stored_seeds = stored.read("seed", stored.offsets[episodes])
    if len(episodes) and all(each.policy != run.policy for each in earlier):
        _require_same_actions(world, stored, episodes, earlier[0], run)
    left_out = [*stored.header.deleted_seeds(), *(seed for each in earlier for seed in each.diverged)]
    seeds = seeds[~np.isin(seeds, stored_seeds) & ~np.isin(seeds, np.array(left_out, np.int64))]
    if len(seeds) and stored.header.is_thinned(run.seed):
        raise ValueError(
            f"{problem}: episodes of seed {run.seed} were split off, selected away or deleted, and would come back. "
            "Collect with another seed."
        )
    if len(seeds) and provenance.is_of_version_0_2 and isinstance(world.envs, Simulator):
        _require_same_simulator(world, stored, provenance)
    return seeds


def _earlier_runs(world: World, stored: Store, provenance: Provenance, run: Run) -> list[Run]:
    """The stored runs of this seed. Raises if none of them had these options."""

    def meaning(each: Run) -> dict[str, Any]:
        given = {name.casefold(): value for name, value in each.options.items()}
        return {
            "variation": each.variation.to_json(),
            "variation_held_out": sorted(world.envs.variation_space.select(given.get("variation_held_out") or [])),
            "variation_mix": world.envs.split_options(given)[0].mixed,
            "options": plain(world.envs.split_options(given)[1]),
        }

    earlier = [each for each in provenance.runs if each.seed == run.seed]
    alike = [each for each in earlier if meaning(each) == meaning(run)]
    if earlier and not alike:
        _refuse_differences(stored, run, meaning(earlier[0]), meaning(run))
    return alike


def _refuse_differences(stored: Store, run: Run, old: dict[str, Any], new: dict[str, Any]) -> None:
    problem = f"{stored.path} holds episodes of seed {run.seed} that were collected in another way"
    require_same(problem, old, new, f"Another seed appends. {_ADVICE}")


def _require_same_actions(world: World, stored: Store, episodes: np.ndarray, earlier: Run, run: Run) -> None:
    """A repaired or renamed policy, or one that counts its calls, may go on if it acts as the old one did."""
    episodes = episodes[: _REPLAYED_EPISODES if world.policy.portable else world.num_envs]
    old = stored.episodes(episodes, ["action", "seed"], decoded=["action"])
    new = world.rollout(old.columns["seed"][old.offsets], run.options, pixels=False, allow_divergence=True)
    if not np.array_equal(new.columns["action"][:], old.columns["action"][:], equal_nan=True):
        _refuse_differences(stored, run, {"policy": earlier.policy}, {"policy": run.policy})


def _require_same_simulator(world: World, stored: Store, provenance: Provenance) -> None:
    """Such a file cannot say whether its scene has been edited since, so its first episode is played again."""
    assert isinstance(world.envs, Simulator)
    run = provenance.runs[0]
    labels = [name for name in stored.columns if name.startswith(LABEL)]
    names = ["seed", "action", "sim_state", "step_idx", *labels]
    old = stored.episodes(run.episode_numbers()[:1], names, decoded=names).columns
    states = old["sim_state"][: _REPLAYED_STEPS + 1]
    policy = ReplayPolicy(old["action"][:-1][None])
    replayed = world.rollout(old["seed"][:1], run.options, pixels=False, policy=policy, max_steps=len(states) - 1)
    new_states = replayed.columns.get(CLEAN + "sim_state", replayed.columns["sim_state"])[:]
    if new_states.shape != states.shape or not np.allclose(new_states, states, rtol=1e-4, atol=1e-6):
        raise ValueError(
            f"Cannot add to {stored.path}: {world.env_name} no longer moves as it did in its episodes. {_ADVICE}"
        )
    if "pixels" in stored.columns and "pixels" not in world.pipeline.keys:
        frames = stored.read("pixels", stored.offsets[run.episode_numbers()[:1]])
        require_same_picture(world.envs, states[:1], take(scene_of(old), [0]), frames, str(stored.path))


def in_stored_columns(episodes: Episodes, stored: Store | None, world: World) -> Episodes:
    """A file of version 0.2.0 keeps its columns, though a World reports more. No varied factor may go unlabelled."""
    if stored is None or not _is_of_version_0_2(stored):
        return episodes
    for key, leaf in world.envs.variation_space.leaves.items():
        is_new = LABEL + key in episodes.columns and LABEL + key not in stored.columns
        if is_new and np.any(episodes.columns[LABEL + key] != leaf.init_value):
            raise ValueError(f"Cannot add to {stored.path}: it is older than the factor {key}. {_ADVICE}")
    return Episodes(episodes.lengths, {name: each for name, each in episodes.columns.items() if name in stored.columns})
