"""New datasets with the same episodes, seen differently: re-rendered, or under observation shifts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.parallel import cores, in_order
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import ImageShape, typed
from stable_worldmodel._internal.settings import image_shape as as_image_shape
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.hdf5.chunks import Shaped
from stable_worldmodel.data.hdf5.journal import Journal, whole_file
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.hdf5.writing import pack
from stable_worldmodel.data.identity import EPISODE_ID, episode_ids, with_ids
from stable_worldmodel.data.provenance import Header, Provenance, RunVariation, ShiftRecord
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import CLEAN, LABEL, Episodes, factors_of, scene_of
from stable_worldmodel.shifts import Pipeline, ShiftSpec, as_specs, shift_episodes, space_of, stored_specs
from stable_worldmodel.variation import Variation, take

_MAX_THREADS = 8
_USUAL_OBSERVATIONS = ("pixels", "observation", "state", "proprio")


@typed
def rerender_dataset(
    source: str | Path,
    out: str | Path,
    image_shape: ImageShape | None = None,
    variation: str | list[str] | None = None,
    variation_values: dict[str, Any] | None = None,
    variation_ranges: dict[str, Any] | None = None,
    variation_held_out: str | list[str] | None = None,
    overwrite: bool = False,
    env_kwargs: dict[str, Any] | None = None,
) -> Path:
    """Draw a dataset's frames again from its states: at another size, in another look, or from other cameras.

    Args:
        source: a dataset that a World collected from an env with a `sim_state`.
        out: the new dataset.
        image_shape: one side or (height, width); the dataset's own by default.
        variation: the appearance factors to draw for each episode: keys, groups, globs or `all`.
        variation_values: appearance factor to pinned value.
        variation_ranges: appearance factor to the [low, high] that it is drawn from.
        variation_held_out: the appearance factors to draw from outside their training range.
        overwrite: replace `out`.
        env_kwargs: arguments of the env that change only the picture, such as `camera`, `depth`, `masks`
            and `renderer`. By default the dataset keeps its own.
    """
    with whole_file(out, overwrite, [source]) as journal, Store(source) as store:
        store.require_no_loss(journal.path)
        provenance = store.header.provenance
        if provenance is None or "sim_state" not in store.columns:
            raise ValueError(f"{store.path} records no env with a sim_state, so its frames cannot be redrawn.")
        with closing(provenance.world.make_env()) as recorded_env:
            changes = checks.entries("picture argument", env_kwargs, recorded_env.picture_arguments)
            kept = [name for name in store.columns if name not in recorded_env.views]
            vectors = [name for name in provenance.observations if name not in recorded_env.views]
        settings = replace(provenance.world, env_kwargs={**provenance.world.env_kwargs, **changes})
        with closing(settings.make_env()) as env:
            if not isinstance(env, Simulator):
                raise ValueError(f"{settings.env_name} is no Simulator, so its frames cannot be redrawn.")
            shape = as_image_shape(image_shape or settings.image_shape or env.image_shape)
            appearance = _appearance(env, variation, variation_values, variation_ranges, variation_held_out)
            cameras = [column for column, view in env.views.items() if view.kind == "pixels"]
            settings = replace(settings, image_shape=shape, renderer=env.renderer)
            provenance = _relabelled(provenance, settings, (*vectors, *cameras), appearance)
            details = {"image_shape": shape, **appearance.options(), **({"env_kwargs": changes} if changes else {})}
            header = replace(store.header, provenance=provenance).after("rerender", **details)

            def redraw(group: np.ndarray) -> Episodes:
                batch = _redrawn(store.episodes(group, kept, decoded=kept), env, appearance, shape)
                return _shifted_again(batch, provenance)

            groups = store.groups(np.arange(len(store)), kept, more_bytes=3 * shape[0] * shape[1] * len(env.views))
            _write_all(journal, header, "Rendering", redraw, groups, threads=1)
    return journal.path


def _appearance(
    env: Simulator,
    listed: str | list[str] | None,
    values: Mapping[str, Any] | None,
    ranges: Mapping[str, Any] | None,
    held_out: str | list[str] | None,
) -> Variation:
    """The changes of appearance. A group or glob stands for its appearance factors."""
    space = env.variation_space

    def visible(patterns: str | list[str] | None) -> list[str]:
        found = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
            keys = space.select(pattern)
            found += [key for key in keys if space.leaves[key].kind == "appearance"] or keys
        return found

    options = {
        "variation": visible(listed),
        "variation_values": values,
        "variation_ranges": ranges,
        "variation_held_out": visible(held_out),
    }
    appearance = Variation(space, options, always=())
    for key in [*appearance.ranges, *appearance.pinned]:
        kind = space.leaves[key].kind
        if kind != "appearance":
            raise ValueError(f"{key} is a {kind} factor, which would change the episodes. Collect them anew.")
    return appearance


def _relabelled(
    provenance: Provenance, settings: WorldSettings, observations: tuple[str, ...], appearance: Variation
) -> Provenance:
    new = appearance.options()
    changed = {*new["ranges"], *new["pinned"]}

    def unchanged(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {key: entry for key, entry in entries.items() if key not in changed}

    runs = []
    for run in provenance.runs:
        variation = RunVariation(
            ranges=unchanged(run.variation.ranges) | new["ranges"],
            pinned=unchanged(run.variation.pinned) | new["pinned"],
            excluded=tuple(hole for hole in run.variation.excluded if changed.isdisjoint(hole)),
            drawn_from=unchanged(run.variation.drawn_from),
        )
        runs.append(replace(run, variation=variation))
    return replace(provenance.with_world(settings), observations=observations, runs=tuple(runs))


def _redrawn(batch: Episodes, env: Simulator, appearance: Variation, shape: tuple[int, int]) -> Episodes:
    columns: dict[str, Any] = dict(batch.columns)
    defaults = env.variation_space.defaults(len(batch.lengths))  # the env may have gained factors since
    stored = take(factors_of(columns), batch.offsets)
    drawn = appearance.redraw(defaults | stored, columns["seed"][batch.offsets])
    for key in {*appearance.ranges, *appearance.pinned, *defaults.keys() - stored.keys()}:
        columns[LABEL + key] = np.repeat(drawn[key], batch.lengths, axis=0)
    states = columns.get(CLEAN + "sim_state", columns["sim_state"])
    scene = scene_of(columns)
    frames = {column: env.lazy_frames(states, scene, shape, view) for column, view in env.views.items()}
    return Episodes(batch.lengths, columns | frames)


def _shifted_again(batch: Episodes, provenance: Provenance) -> Episodes:
    """New frames meet the shifts that the old ones were recorded under."""
    specs = stored_specs(shift for shift in provenance.shifts if shift["target"] == "observation")
    named = [key for spec in specs for key in spec.keys or () if key in batch.columns]
    observed = list(dict.fromkeys([*provenance.observations, *named]))
    frames = [key for key in _changed_columns(batch.columns, specs, observed) if CLEAN + key not in batch.columns]
    if not frames:
        return batch
    clean = {key: batch.columns.get(CLEAN + key, batch.columns[key]) for key in observed}
    shifted = shift_episodes(Episodes(batch.lengths, clean), specs, observed, batch.columns["seed"][batch.offsets])
    return Episodes(batch.lengths, batch.columns | {key: shifted.columns[key] for key in frames})


def _changed_columns(columns: Mapping[str, Shaped], specs: Sequence[ShiftSpec], observed: Iterable[str]) -> set[str]:
    """The reward aside."""
    return set(Pipeline(specs, {key: space_of(columns[key]) for key in observed}).keys)


@typed
def shift_dataset(
    source: str | Path,
    out: str | Path,
    shifts: list[Any],
    observations: list[str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Store what a World under observation and reward shifts would have recorded for the same actions.

    Args:
        source: the dataset.
        out: the new dataset.
        shifts: shift specs, such as `[{target: observation, mode: gauss, params: {sigma: 12}}]`.
        observations: the columns that make up the observation, for a file that does not record them;
            by default those it has of pixels, observation, state and proprio.
        overwrite: replace `out`.
    """
    specs = as_specs(shifts)
    if not specs:
        raise ValueError("shifts must list at least one shift.")
    with whole_file(out, overwrite, [source]) as journal, EpisodeReader(source) as reader:
        store = reader.store
        store.require_no_loss(journal.path)
        observed = _observed_columns(store, observations, specs)
        changed = _changed_columns(store.columns, specs, observed)
        header = _under_shifts(store, plain([spec.to_dict() for spec in specs]))
        seeds = _noise_seeds(store)
        ids = None if header.provenance else episode_ids(reader)

        def shifted(group: np.ndarray) -> Episodes:
            batch = store.episodes(group, store.columns, decoded=changed)
            batch = shift_episodes(batch, specs, observed, seeds[group])
            if ids is None:
                batch.columns.setdefault("executed_action", batch.columns["action"])  # as a World under shifts does
                return batch
            batch.columns.pop(EPISODE_ID, None)
            return with_ids(batch, ids[group])

        # An actor is the user's own code, which need not be safe to share between threads.
        threads = 1 if any(spec.shift_class.needs_actor for spec in specs) else min(cores(), _MAX_THREADS)
        _write_all(journal, header, "Shifting", shifted, store.groups(np.arange(len(store)), store.columns), threads)
    return journal.path


def _observed_columns(store: Store, given: list[str] | None, specs: Sequence[ShiftSpec]) -> list[str]:
    usual = [name for name in _USUAL_OBSERVATIONS if name in store.columns]
    named = [key for spec in specs for key in spec.keys or () if key in store.columns]
    names = store.need(given or dict.fromkeys([*(store.header.observations or usual), *named]))
    return [name for name in names if store.columns[name].dtype.kind in "fiub"]


def _under_shifts(store: Store, added: list[ShiftRecord]) -> Header:
    header = store.header
    for old in header.shifts():
        if any(all(old[key] == new[key] for key in ("target", "mode", "seed")) for new in added):
            raise ValueError(
                f"{store.path} is already under a {old['mode']} shift of the {old['target']}. "
                "Give the new one another `seed`, or the two would draw the same numbers."
            )
    if header.provenance:
        stored_world = header.provenance.stored_world | {"shifts": header.provenance.shifts + added}
        header = replace(header, provenance=replace(header.provenance, stored_world=stored_world))
    return header.after("shift", shifts=added)


def _noise_seeds(store: Store) -> np.ndarray:
    """A user's `seed` column may name a whole run, and each episode needs noise of its own."""
    seeds = store.at_start("seed") if "seed" in store.columns else np.arange(0)
    are_distinct = seeds.shape == (len(store),) and seeds.dtype.kind in "iu" and len(np.unique(seeds)) == len(store)
    return seeds if store.header.provenance or are_distinct else episode_seeds(0, range(len(store)))


def _write_all(
    journal: Journal,
    header: Header,
    title: str,
    make: Callable[[np.ndarray], Episodes],
    groups: Sequence[np.ndarray],
    threads: int,
) -> None:
    """Add `make(group)` for each group of episodes, in order."""

    def packed(group: np.ndarray) -> Episodes:
        return pack(make(group))

    if threads == 1:
        batches = (packed(group) for group in groups)
    else:
        batches = in_order(ThreadPoolExecutor(threads), packed, groups, ahead=lambda: threads)
    with progress_bar(title, sum(map(len, groups))) as advance, closing(batches):
        for batch in batches:
            journal.add(batch, header)
            advance(len(batch.lengths))
