"""New datasets with the same episodes, seen differently: re-rendered, or under observation shifts."""

import copy
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.parallel import cores, in_order
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data import provenance
from stable_worldmodel.data.journal import whole_file
from stable_worldmodel.data.store import Store
from stable_worldmodel.data.writing import pack
from stable_worldmodel.envs import make_batch
from stable_worldmodel.envs.base import Simulator
from stable_worldmodel.episode import CLEAN, LABEL, Episodes, factors_of
from stable_worldmodel.shifts import Pipeline, as_specs, shift_episodes
from stable_worldmodel.shifts.recording import space_of
from stable_worldmodel.variation import Variation, take

_MAX_THREADS = 8
_USUAL_OBSERVATIONS = ("pixels", "observation", "state", "proprio")


def rerender_dataset(
    source: str | Path,
    out: str | Path,
    image_shape: int | tuple[int, int] | None = None,
    variation: str | list[str] | None = None,
    variation_values: dict[str, Any] | None = None,
    variation_ranges: dict[str, Any] | None = None,
    variation_held_out: str | list[str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Draw a dataset's frames again from its states, at another size or in another look.

    Args:
        source: a dataset that a World collected from an env with a `sim_state`.
        out: the new dataset.
        image_shape: one side or (height, width); the dataset's own by default.
        variation: the appearance factors to draw for each episode: keys, groups, globs or `all`.
        variation_values: appearance factor to pinned value.
        variation_ranges: appearance factor to the [low, high] that it is drawn from.
        variation_held_out: the appearance factors to draw from outside their training range.
        overwrite: replace `out`.
    """
    with whole_file(out, overwrite) as journal, Store(source) as store:
        store.require_no_loss(journal.path)
        if not store.provenance or "sim_state" not in store.columns:
            raise ValueError(f"{store.path} records no env with a sim_state, so its frames cannot be redrawn.")
        record = copy.deepcopy(store.provenance)
        world = record["world"]
        with closing(make_batch(world["env_name"], **provenance.env_arguments(world))) as env:
            assert isinstance(env, Simulator)
            own_shape = world["image_shape"] or env.image_shape
            shape = checks.image_shape(own_shape if image_shape is None else image_shape)
            look = _look(env, variation, variation_values, variation_ranges, variation_held_out)
            world["image_shape"], record["renderer"] = list(shape), env.renderer
            record["observations"] = list(dict.fromkeys([*record["observations"], "pixels"]))
            changed = look.ranges.keys() | look.pinned.keys()
            for run in record["runs"]:
                for kind, new in look.options().items():
                    kept = {key: old for key, old in run["variation"][kind].items() if key not in changed}
                    run["variation"][kind] = kept | new
            header = provenance.noted(store.header, record, "rerender", image_shape=shape, **look.options())

            names = [name for name in store.columns if name != "pixels"]
            with progress_bar("Rendering", len(store)) as advance:
                for group in store.groups(np.arange(len(store)), names, 3 * shape[0] * shape[1]):
                    batch = _redrawn(store.episodes(group, names, decoded=names), env, look, shape)
                    journal.add(_shifted_again(batch, record), header)
                    advance(len(group))
    return journal.path


def _look(env: Simulator, listed: Any, values: Any, ranges: Any, held_out: Any) -> Variation:
    """The changes of appearance. A group or glob stands for its appearance factors."""
    space = env.variation_space

    def visible(patterns: Any) -> list[str]:
        groups = [space.select(each) for each in ([patterns] if isinstance(patterns, str) else patterns or ())]
        return [key for keys in groups for key in [k for k in keys if space.leaves[k].kind == "appearance"] or keys]

    options = {"variation_values": values, "variation_ranges": ranges}
    look = Variation(space, options | {"variation": visible(listed), "variation_held_out": visible(held_out)}, ())
    for key in [*look.ranges, *look.pinned]:
        if (kind := space.leaves[key].kind) != "appearance":
            raise ValueError(f"{key} is a {kind} factor, which would change the episodes. Collect them anew.")
    return look


def _redrawn(batch: Episodes, env: Simulator, look: Variation, shape: tuple[int, int]) -> Episodes:
    columns: dict[str, Any] = dict(batch.columns)
    drawn = look.redraw(take(factors_of(columns), batch.offsets), columns["seed"][batch.offsets])
    for key in [*look.ranges, *look.pinned]:
        columns[LABEL + key] = np.repeat(drawn[key], batch.lengths, axis=0)
    columns["pixels"] = env.lazy_frames(columns["sim_state"], factors_of(columns), shape)
    return Episodes(batch.lengths, columns)


def _shifted_again(batch: Episodes, record: provenance.Provenance) -> Episodes:
    """New frames meet the shifts that the old ones were recorded under."""
    shifts = [spec for spec in record["world"]["shifts"] if spec["target"] == "observation"]
    if "pixels" not in _keys(batch.columns, shifts, record["observations"]):
        return batch
    clean = {key: batch.columns.get(CLEAN + key, batch.columns[key]) for key in record["observations"]}
    seeds = batch.columns["seed"][batch.offsets]
    pixels = shift_episodes(Episodes(batch.lengths, clean), shifts, clean, seeds).columns["pixels"]
    return Episodes(batch.lengths, batch.columns | {"pixels": pixels})


def _keys(columns: Any, shifts: Any, observations: Iterable[str]) -> set[str]:
    """The columns that `shifts` change, the reward aside."""
    return Pipeline(shifts, {key: space_of(columns[key]) for key in observations}).keys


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
    if not (specs := as_specs(shifts)):
        raise ValueError("shifts must list at least one shift.")
    with whole_file(out, overwrite) as journal, Store(source) as store:
        store.require_no_loss(journal.path)
        usual = [name for name in _USUAL_OBSERVATIONS if name in store.columns]
        observed = store.need(observations or store.provenance.get("observations", usual))
        changed = _keys(store.columns, specs, observed)
        added, record = plain([spec.plain() for spec in specs]), copy.deepcopy(store.provenance)
        history = [spec for step in store.header["history"] for spec in step.get("shifts", [])]
        for old in record["world"]["shifts"] if record else history:
            if any(all(old[key] == new[key] for key in ("target", "mode", "seed")) for new in added):
                raise ValueError(
                    f"{store.path} is already under a {old['mode']} shift of the {old['target']}. "
                    "Give the new one another `seed`, or the two would draw the same numbers."
                )
        if record:
            record["world"]["shifts"] += added
        header = provenance.noted(store.header, record, "shift", shifts=added)

        seeds = store.at_start("seed") if "seed" in store.columns else np.arange(0)
        if not record and (seeds.shape != (len(store),) or len(np.unique(seeds)) < len(store)):
            seeds = episode_seeds(0, range(len(store)))  # a user's column may name a whole run

        def shifted(group: np.ndarray) -> Episodes:
            batch = shift_episodes(store.episodes(group, store.columns, changed), specs, observed, seeds[group])
            if record:  # a World under shifts records it
                batch.columns.setdefault("executed_action", batch.columns["action"])
            return pack(batch)

        # An actor is the user's own code, which need not be safe to share between threads.
        threads = 1 if any(spec.mode == "adversarial" for spec in specs) else min(cores(), _MAX_THREADS)
        groups = store.groups(np.arange(len(store)), store.columns)
        with (
            progress_bar("Shifting", len(store)) as advance,
            closing(in_order(ThreadPoolExecutor(threads), shifted, groups, lambda: threads)) as batches,
        ):
            for batch in batches:
                journal.add(batch, header)
                advance(len(batch.lengths))
    return journal.path
