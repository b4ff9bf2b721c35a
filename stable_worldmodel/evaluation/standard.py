"""An env's standard suite, built from what its factors and the shift modes declare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.evaluation.entries import Entry, env_entries
from stable_worldmodel.evaluation.suite import Scenario, Suite, setting_name
from stable_worldmodel.evaluation.testsets import open_world, world_settings
from stable_worldmodel.shifts import Shift, ShiftSpec, standard_modes
from stable_worldmodel.shifts.camera import Blank
from stable_worldmodel.shifts.noise import Bias, Gauss
from stable_worldmodel.variation import Variation

SOURCE = "the standard suite"
_RISING = {"type": "linear", "start": 0, "end": 2, "t1": 25}


def standard_suite(env: str, image_shape: Any = "auto", **protocol: Any) -> Suite:
    """Appearance, geometry, physics, observation shifts and a compound case, at graded severity.

    Args:
        image_shape: as for a World. With pixels the suite is for models that read them, and else for the vectors.
        protocol: further fields of the Suite.
    """
    suite = Suite(env, **protocol)
    with open_world(world_settings(suite), image_shape) as world:
        entries = env_entries(world)
        images = [entry for entry in entries if entry.is_image]
        return build_suite(world.envs, images or entries, **protocol | {"env": world.env_name})


def build_suite(batch: BatchEnv | None, entries: Sequence[Entry], /, **protocol: Any) -> Suite:
    """For an agent that reads `entries`. Without an env, as for recordings, there are observation shifts alone."""
    space = batch.variation_space if batch else spaces.Dict()
    sees = any(entry.is_image for entry in entries)
    if batch and batch.has_success and not batch.has_goal:
        protocol = {"budget": batch.recipe.task_budget} | protocol
    colors = color_factors(space) if sees else []
    scenarios = [
        *_color_scenarios(colors),
        *_graded_scenarios(space, sees),
        *(_scenery_scenarios(space, colors) if sees else ()),
        *_shift_scenarios(entries),
        *(_blanked_cameras(entries) if batch is None or len(entries) > 1 else ()),
        *_compound_scenarios(space, colors, entries),
    ]
    return Suite(scenarios=scenarios, **protocol, lenient=True, source=SOURCE)


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def color_factors(space: spaces.Dict) -> list[str]:
    """The curated colours that show in the default scene."""
    leaves = {key: space.leaves[key] for key in space.curated}
    return [key for key, leaf in leaves.items() if isinstance(leaf, spaces.RGBBox) and not leaf.needs]


def scalar_factors(space: spaces.Dict) -> dict[str, spaces.Factor]:
    """The curated factors that one number can set and that show in the default scene."""
    leaves = {key: space.leaves[key] for key in space.curated}
    return {key: leaf for key, leaf in leaves.items() if _is_scalar(leaf) and leaf.kind != "start" and not leaf.needs}


def _is_scalar(leaf: spaces.Factor) -> bool:
    entries_alike = all(np.ptp(np.ravel(values)) == 0 for values in (*leaf.range, leaf.init_value))
    is_choice = leaf.categorical and _has_held_out_values(leaf)
    return entries_alike and not is_choice and not isinstance(leaf, spaces.RGBBox)


def _has_held_out_values(leaf: spaces.Factor) -> bool:
    return not np.array_equal(leaf.range, leaf.limits)


def default_of(leaf: spaces.Factor) -> float:
    return float(np.ravel(leaf.init_value)[0])


def widened_range(leaf: spaces.Factor, widths: float) -> tuple[float, float]:
    """The training range, widened each way by `widths` of itself, or of the way to its limits if that is less."""
    low, high = (float(end.flat[0]) for end in leaf.range)
    least, most = (float(end.flat[0]) for end in leaf.limits)
    reach = widths * (high - low)
    share = min(widths, 1)
    return low - min(reach, share * (low - least)), high + min(reach, share * (most - high))


def setting_of(leaf: spaces.Factor, value: float) -> Any:
    """A tidy value of a scalar factor, in its shape."""
    least, most = (end.flat[0].item() for end in leaf.limits)
    value = min(max(round(value) if leaf.whole else rounded(value), least), most)
    return value if np.prod(leaf.shape) == 1 else np.full(leaf.shape, value).tolist()


def _is_possible(space: spaces.Dict, pins: dict[str, Any]) -> bool:
    try:
        Variation(space, {"variation_values": pins}).draw(seeds=np.arange(1))
    except ValueError:
        return False
    return True


def _pinned(key: str, setting: Any, on_curve: bool) -> Scenario:
    severity = np.ravel(setting)[0].item()
    name = f"{key}={severity:g}"
    return Scenario(name, {key: setting}, curve=key, severity=severity) if on_curve else Scenario(name, {key: setting})


def _color_scenarios(colors: list[str]) -> Iterator[Scenario]:
    if colors:
        yield Scenario("training colours", variation=colors)
        yield Scenario("held-out colours", variation_held_out=colors)
    if len(colors) > 1:
        yield from (Scenario(f"held-out {key}", variation_held_out=[key]) for key in colors)


def _graded_scenarios(space: spaces.Dict, sees: bool) -> Iterator[Scenario]:
    """Each end of a factor's training range, and half a range beyond it."""
    for key, leaf in scalar_factors(space).items():
        is_plain_choice = leaf.whole and not leaf.shape
        if (leaf.kind == "appearance" and not sees) or not (_has_held_out_values(leaf) or is_plain_choice):
            continue
        settings = [setting_of(leaf, default_of(leaf))]
        for value in sorted({*widened_range(leaf, 0), *widened_range(leaf, 0.5)}):
            if setting_of(leaf, value) not in settings:
                settings.append(setting_of(leaf, value))
                if _is_possible(space, {key: settings[-1]}):
                    yield _pinned(key, settings[-1], on_curve=_has_held_out_values(leaf))


def _scenery_scenarios(space: spaces.Dict, colors: list[str]) -> Iterator[Scenario]:
    """One scenario for each further kind of appearance that has held-out values, such as textures or lights."""
    covered = {*colors, *scalar_factors(space)}
    usual_color_range = spaces.RGBBox().range
    kinds: dict[tuple[str, str], list[str]] = {}
    for key, leaf in space.leaves.items():
        is_part_color = isinstance(leaf, spaces.RGBBox) and np.array_equal(leaf.range, usual_color_range)
        if leaf.kind != "appearance" or key in covered or not _has_held_out_values(leaf):
            continue
        if leaf.needs:
            kinds.setdefault((repr(leaf.needs), ""), []).append(key)
        elif not is_part_color:
            kinds.setdefault(("", key.rpartition(".")[2]), []).append(key)

    choices = [key for (needs, _), keys in kinds.items() for key in keys if space.leaves[key].categorical and not needs]
    if choices:
        yield Scenario("training scenery", variation=choices)
    for (needs, last_name), keys in kinds.items():
        leaf = space.leaves[keys[0]]
        if needs:
            # The factor that shows them must be more than a switch, or they are no part of the scenery.
            if all(_has_held_out_values(space.leaves[key]) for key in leaf.needs):
                group = keys[0].partition(".")[0]
                yield Scenario(f"held-out {group}.*", dict(leaf.needs), variation_held_out=keys)
        elif len(keys) == 1 and _is_scalar(leaf):
            low, high = widened_range(leaf, 0.5)
            beyond = high if high > leaf.range[1].flat[0] else low
            yield _pinned(keys[0], setting_of(leaf, beyond), on_curve=False)
        else:
            yield Scenario(f"held-out {keys[0] if len(keys) == 1 else '*.' + last_name}", variation_held_out=keys)


@dataclass(frozen=True)
class Sensors:
    """Entries that are shifted together: the images in levels, or the vectors, each by its own spread."""

    entries: Sequence[Entry]
    beside_images: bool = False

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> list[Sensors]:
        images = [entry for entry in entries if entry.is_image]
        vectors = [entry for entry in entries if not entry.is_image]
        return [each for each in (cls(images), cls(vectors, beside_images=bool(images))) if each.entries]

    @property
    def are_images(self) -> bool:
        return self.entries[0].is_image

    def levels(self, mode: type[Shift]) -> tuple[float, ...]:
        assert mode.standard is not None
        return mode.standard.levels(self.are_images)

    def unit(self, mode: type[Shift]) -> str:
        """What follows a severity in a scenario's name."""
        assert mode.standard is not None
        if self.are_images:
            return ""
        if mode.standard.per_std:
            return " std"
        return " on vectors" if self.beside_images else ""

    def shifts(self, mode: type[Shift], level: float, schedule: dict[str, Any] | None = None) -> list[ShiftSpec]:
        assert mode.standard is not None
        specs = []
        for entry in self.entries[:1] if mode.main_entry_only else self.entries:
            size = rounded(level * entry.std) if mode.standard.per_std and not entry.is_image else level
            params = {**mode.standard.params, mode.standard.parameter: size, "keys": [entry.key]}
            specs.append(ShiftSpec("observation", mode.mode, params, schedule))
        return specs

    def scenario(self, mode: type[Shift], level: float) -> Scenario:
        assert mode.standard is not None
        key = f"{mode.mode}.{mode.standard.parameter}"
        return Scenario(
            setting_name(key, level) + self.unit(mode),
            shifts=self.shifts(mode, level),
            curve=key + self.unit(mode),
            severity=level,
            nominal_severity=mode.neutral(mode.standard.parameter),
        )


def _graded(entries: Sequence[Entry], mode: type[Shift], grade: int, schedule: Any = None) -> list[ShiftSpec]:
    """A mode on every entry, at the severity with this index among its standard ones."""
    return [shift for each in Sensors.of(entries) for shift in each.shifts(mode, each.levels(mode)[grade], schedule)]


def _shift_scenarios(entries: Sequence[Entry]) -> Iterator[Scenario]:
    for sensors in Sensors.of(entries):
        for mode in standard_modes():
            yield from (sensors.scenario(mode, level) for level in sensors.levels(mode))
    if entries:
        yield Scenario("rising noise", shifts=_graded(entries, Gauss, grade=1, schedule=_RISING))
        yield Scenario("bias and noise", shifts=_graded(entries, Bias, grade=0) + _graded(entries, Gauss, grade=1))


def _blanked_cameras(entries: Sequence[Entry]) -> Iterator[Scenario]:
    for entry in entries:
        if entry.is_image:
            yield Scenario(f"blank {entry.key}", shifts=[ShiftSpec("observation", Blank.mode, {"keys": [entry.key]})])


def _compound_scenarios(space: spaces.Dict, colors: list[str], entries: Sequence[Entry]) -> Iterator[Scenario]:
    """Held-out colours, one held-out factor of each kind, and noise."""
    sees = any(entry.is_image for entry in entries)
    pins: dict[str, Any] = {}
    kinds = set() if sees else {"appearance"}
    for key, leaf in scalar_factors(space).items():
        beyond = widened_range(leaf, 0.5)[1]
        pin = {key: setting_of(leaf, beyond)}
        if leaf.kind not in kinds and beyond > widened_range(leaf, 0)[1] and _is_possible(space, pins | pin):
            kinds.add(leaf.kind)
            pins |= pin
    if colors or pins:
        yield Scenario("compound", pins, _graded(entries, Gauss, grade=1), variation_held_out=colors)
