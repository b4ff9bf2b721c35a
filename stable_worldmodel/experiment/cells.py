"""The runs of a grid, and the files that they share.

Each file is named after a hash of all that decides its content. Runs that need the same dataset, test set or
model so get the same path, and a changed setting gets a new one, which is why a grid never overwrites.
"""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import annotations_of, arguments_for, signature_of
from stable_worldmodel.envs import WorldSettings
from stable_worldmodel.evaluation import Suite, TestSet, standard_suite
from stable_worldmodel.evaluation.testsets import load_suite
from stable_worldmodel.experiment.phases import Arguments, Phases, open_world, phases_of
from stable_worldmodel.experiment.running import run
from stable_worldmodel.variation import dotted

MAX_RUNS = 2000

_SET_BY_THE_GRID = ("out", "overwrite")
_NO_EFFECT_ON_RESULTS = ("out", "progress", "workers", "scheduler", "num_workers", "wandb")
_OF_THE_TEST_SET = ("episodes", "seed", "goals")


@dataclass(frozen=True)
class Cell:
    """One combination.

    Attributes:
        values: its value of each of the grid's keys.
        suite: what its test set is drawn from. None where the test episodes are a file's, or are frozen already.
    """

    values: Mapping[str, Any]
    phases: Phases
    suite: Suite | None

    @property
    def folder(self) -> Path:
        return self.phases.evaluating["out"]

    @property
    def is_finished(self) -> bool:
        return (self.folder / "results.json").exists()


def label(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={text(value)}" for key, value in values.items())


def text(value: Any) -> str:
    """A setting as YAML would spell it."""
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plan(out: Path, base: Mapping[str, Any], grid: Mapping[str, Any]) -> list[Cell]:
    """Raises for whatever is wrong with any of the combinations."""
    axes = {key: values if isinstance(values, list | tuple | range) else [values] for key, values in dotted(grid)}
    count = math.prod(map(len, axes.values()))
    if not axes or not count:
        raise ValueError("`grid` must give some arguments of `run` a list of values each, as in {seed: [0, 1, 2]}.")
    if count > MAX_RUNS:
        raise ValueError(f"The grid has {count:,} combinations, and the limit is {MAX_RUNS:,}.")
    cells: dict[str, Cell] = {}
    for combination in itertools.product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        try:
            cell = _cell(out, base, values)
            if not cell.is_finished:
                _unfrozen(cell).check()
        except ValueError as error:
            raise ValueError(f"With {label(values)}: {error}") from error
        identity = cell.folder.name.rpartition("-")[2]
        if identity in cells:
            raise ValueError(f"{label(cells[identity].values)} and {label(values)} are the same run.")
        cells[identity] = cell
    return list(cells.values())


def _unfrozen(cell: Cell) -> Phases:
    """Its phases as they can be checked before the test set exists."""
    if cell.suite is None:
        return cell.phases
    return replace(cell.phases, evaluating={**cell.phases.evaluating, "suite": cell.suite})


def _cell(out: Path, base: Mapping[str, Any], values: Mapping[str, Any]) -> Cell:
    given = dict(checks.entries("argument of run", base, annotations_of(run)))
    keys = {_set(given, key, value): value for key, value in values.items()}
    if given.keys() & set(_SET_BY_THE_GRID):
        raise ValueError("A grid chooses each run's folder itself and replaces nothing; remove `out` and `overwrite`.")
    defaults = {name: parameter.default for name, parameter in signature_of(run).parameters.items()}
    arguments = defaults | arguments_for(run, given, "argument of run") | {"progress": False}
    phases = phases_of(arguments)
    if not isinstance(phases.training["model"], str | type):
        raise ValueError("Each run trains a model of its own, so give a grid the model's name or class.")
    typed = {key: _typed_value(arguments, phases, key, value) for key, value in keys.items()}

    with open_world(phases.collecting) as world:
        settings = world.to_settings()
    data = out / "data" / f"{_hash(phases.collecting, settings.identity())}.h5"
    collecting = {**phases.collecting, "out": data}

    training = {**phases.training, "data": data}
    model = out / "models" / _hash({**training, "data": data.name})
    training["out"] = model

    evaluating = {**phases.evaluating, "model": model}
    source = _test_source(evaluating, settings)
    suite = source if isinstance(source, Suite) and not evaluating.get("data") else None
    content = source.hash if isinstance(source, TestSet) else source and source.to_json()
    if suite is not None:
        evaluating = {name: value for name, value in evaluating.items() if name not in _OF_THE_TEST_SET}
        evaluating["suite"] = (
            out / "testsets" / f"{_hash({'suite': content}, settings.scene and settings.scene.digest)}.npz"
        )
    identity = _hash({**evaluating, "model": model.name, "suite": content})
    name = re.sub(r"[^\w.=]+", "_", label(typed))[:80]
    # A grid with other keys may have made this very run, under another label.
    evaluating["out"] = next(out.glob(f"runs/*-{identity}"), out / "runs" / f"{name}-{identity}")
    return Cell(typed, Phases(collecting, training, evaluating), suite)


def _set(arguments: dict[str, Any], key: str, value: Any) -> str:
    """Put a value under a dotted key, copying the mappings on the way. Returns the key as `run` spells it."""
    head, _, rest = key.partition(".")
    head = checks.choose("argument of run", head, annotations_of(run))
    arguments[head] = _with(arguments.get(head), rest.split("."), value) if rest else value
    return f"{head}.{rest}" if rest else head


def _with(mapping: Any, path: list[str], value: Any) -> dict[str, Any]:
    if not isinstance(mapping, Mapping | None):
        raise ValueError(f"`base` has {mapping!r} where the grid needs a mapping with {path[0]!r}.")
    entries = dict(mapping or {})
    entries[path[0]] = _with(entries.get(path[0]), path[1:], value) if path[1:] else value
    return entries


def _typed_value(arguments: Arguments, phases: Phases, key: str, value: Any) -> Any:
    """What the gate has made of a value, so that `no` is listed as false."""
    head, _, rest = key.partition(".")
    commands = {"collect": phases.collecting, "train": phases.training, "evaluate": phases.evaluating}
    return commands.get(head, {}).get(rest, value) if rest else arguments[head]


def _test_source(evaluating: Arguments, world: WorldSettings) -> Suite | TestSet | None:
    given = evaluating["suite"]
    if evaluating.get("data"):
        return given and load_suite(given)
    if given is None:
        given = standard_suite(
            world.env_name, pixels=world.image_shape is not None, env_kwargs=world.env_kwargs or None
        )
    source = load_suite(given)
    if isinstance(source, TestSet):
        return source
    env_kwargs = {**world.env_kwargs, **(source.env_kwargs or {})}
    source = replace(source, env=source.env or world.env_name, env_kwargs=env_kwargs or None)
    return source.resized(*(evaluating.get(name) for name in _OF_THE_TEST_SET))


def _hash(arguments: Arguments, *more: Any) -> str:
    deciding = {name: value for name, value in arguments.items() if name not in _NO_EFFECT_ON_RESULTS}
    return hashlib.sha256(json.dumps(plain([deciding, *more]), sort_keys=True).encode()).hexdigest()[:12]
