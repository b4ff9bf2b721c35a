"""Collecting a World's episodes into a dataset."""

import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from stable_worldmodel._internal.parallel import cores
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import Share, between, typed
from stable_worldmodel._internal.streams import TEST_BIT, episode_seeds
from stable_worldmodel.data.provenance import Provenance, Run, RunVariation, versions
from stable_worldmodel.envs.batch import Diverged

if TYPE_CHECKING:
    from stable_worldmodel.world.world import World

MAX_EPISODES = 100_000_000
USUAL_MAX_DIVERGED = 0.1

EpisodeCount = Annotated[int, between(1, MAX_EPISODES)]
RunSeed = Annotated[int, between(0, TEST_BIT - 1)]
WorkerCount = Annotated[int, between(1, 4096)]

_SEEDS_AT_ONCE = 2**20
_FEW_DIVERGED = 2  # in a small run, chance alone may give this many


@typed
def collect_into(
    world: World,
    path: str | Path,
    episodes: EpisodeCount,
    seed: RunSeed | None = 0,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    workers: WorkerCount | None = None,
    client: Any = None,
    max_diverged: Share = USUAL_MAX_DIVERGED,
    format: str | None = None,
) -> None:
    """Add to `path` those of episodes 0 to `episodes` - 1 of the run `seed` that it has not had yet.

    Args:
        overwrite: replace the dataset, once the new one is whole.
        progress: show a progress bar on a terminal.
        workers: how many cores run a portable policy; all by default.
        client: a Dask client whose workers run it instead. They need no access to `path`.
        max_diverged: the share of episodes that may be left out because their simulation became unstable.
        format: `hdf5`, the only one.
    """
    # A World that only steps needs no HDF5.
    from stable_worldmodel.data.hdf5.journal import Journal
    from stable_worldmodel.data.locations import require_hdf5
    from stable_worldmodel.world.batches import play_all
    from stable_worldmodel.world.continuation import in_stored_columns, in_stored_factors, missing_seeds

    require_hdf5(format)
    if client is not None and not world.policy.portable:
        raise ValueError("Only a policy with `portable = True` can run on a cluster; see BasePolicy.")
    provenance = _provenance_of(world)
    run = _run_of(world, seed or 0, options)
    all_seeds = _seeds_of(run, episodes)

    journal = Journal(path, "overwrite" if overwrite else "append", finite=False)
    with journal, progress_bar("Collecting", episodes, progress) as advance:
        seeds = all_seeds
        if journal.stored is not None:
            options = in_stored_factors(options, journal.stored, world)
            run = _run_of(world, run.seed, options)
            seeds = missing_seeds(world, journal.stored, provenance, run, all_seeds)
            provenance = journal.header.provenance or provenance
        advance(episodes - len(seeds))
        if not len(seeds):
            return
        earlier = [each for known in provenance.runs if known.seed == run.seed for each in known.diverged]
        losses = _Losses(episodes, max_diverged, count=int(np.isin(earlier, all_seeds).sum()))
        left = len(seeds)
        with closing(play_all(world, seeds, options, workers or cores(), client)) as batches:
            for batch in batches:
                losses.add(len(batch.diverged), batch.cause)
                count = len(batch.episodes.lengths)
                provenance = provenance.extended(run, journal.count + np.arange(count), batch.diverged)
                header = replace(journal.header, provenance=provenance)
                left -= count + len(batch.diverged)
                if count:
                    journal.add(in_stored_columns(batch.episodes, journal.stored, world), header, is_last=not left)
                else:
                    journal.note(header)
                advance(count + len(batch.diverged))
    losses.report()


class _Losses:
    """Counts the episodes of a run that have diverged, and ends the run once there are too many."""

    def __init__(self, episodes: int, max_share: float, count: int) -> None:
        self._episodes = episodes
        self._max_share = max_share
        self._count = count
        self._cause = ""

    def add(self, count: int, cause: str) -> None:
        self._count += count
        self._cause = self._cause or cause
        allowed = max(self._max_share * self._episodes, _FEW_DIVERGED) if self._max_share else 0
        if count and (self._count > allowed or self._count == self._episodes):
            raise Diverged(
                f"{self._count:,} of {self._episodes:,} episodes have diverged, which is too many to leave out "
                f"(max_diverged is {self._max_share:g}). {self._cause}"
            )

    def report(self) -> None:
        if self._cause:
            message = f"{self._count:,} of {self._episodes:,} episodes diverged and were skipped. {self._cause}"
            warnings.warn(message, stacklevel=4)


def _seeds_of(run: Run, count: int) -> np.ndarray:
    """A slice at a time, since Python's numbers take ten times the memory of the array."""
    numbers = range(count)
    slices = (numbers[first : first + _SEEDS_AT_ONCE] for first in numbers[::_SEEDS_AT_ONCE])
    return np.concatenate([episode_seeds(run.seed, each) for each in slices])


def _provenance_of(world: World) -> Provenance:
    goal_images = world.envs.goal_images.values() if world.image_shape else ()
    observations = tuple(key for key in world.single_observation_space if key not in goal_images)
    return Provenance(observations=observations).with_world(world.to_settings())


def _run_of(world: World, seed: int, options: Mapping[str, Any] | None) -> Run:
    variation, own_options = world.envs.split_options(options)
    for name in own_options.keys() & ("state", "goal_state"):
        if np.ndim(own_options[name]) > 1 and len(own_options[name]) > 1:
            raise ValueError(f"When collecting, options[{name!r}] is one state for all episodes, not one per env.")
    return Run(
        seed=seed,
        options=plain(options or {}),
        variation=RunVariation(**plain(variation.options())),
        policy=plain(world.policy.settings()),
        versions=versions(),
    )
