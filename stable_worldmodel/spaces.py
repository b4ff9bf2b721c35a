"""Gymnasium spaces that declare an env's factors of variation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import SeedCounter
from stable_worldmodel.variation import OPTIONS, Constraint, Factors, Variation

KINDS = ("appearance", "geometry", "physics", "start")


def _show(value: ArrayLike) -> str:
    items = [f"{item:.4g}" for item in np.ravel(value).tolist()]
    return items[0] if len(items) == 1 else f"({', '.join(items)})"


def show_range(bounds: tuple[np.ndarray, np.ndarray]) -> str:
    return "..".join(_show(end.flat[0] if (end == end.flat[0]).all() else end) for end in bounds)


class Factor:
    """What every leaf declares.

    Attributes:
        range: (low, high), inclusive, that training draws from.
        limits: (low, high) that a pinned value may take. Between range and limits lies what is held out.
        kind: `appearance` (never changes a trajectory), `geometry`, `physics` or `start`.
        needs: values that other factors must have for this one to show.
        apply: the factor's effect, for envs that apply their factors one by one.
        value: the value in the current episode; in a batch, the first env's.
    """

    shape: Any
    dtype: Any
    broadcasts = False  # whether one number may stand for all entries

    def _declare(
        self,
        low: ArrayLike,
        high: ArrayLike,
        init_value: Any,
        constrain_fn: Callable[[Any], bool] | None = None,
        limits: tuple[ArrayLike, ArrayLike] | None = None,
        kind: str = "physics",
        needs: Mapping[str, Any] | None = None,
        apply: Any = None,
        categorical: bool = False,
    ) -> None:
        self.categorical = categorical
        self.range = self._pair(low, high)
        self.limits = self._pair(*limits) if limits else self.range
        if (self.limits[0] > self.range[0]).any() or (self.limits[1] < self.range[1]).any():
            raise ValueError(f"Limits {show_range(self.limits)} must hold the range {show_range(self.range)}.")
        self.kind = checks.choose("factor kind", kind, KINDS)
        self.constrain_fn, self.needs, self.apply = constrain_fn, dict(needs or {}), apply
        if init_value is None:
            init_value = (np.add(*self.range, dtype=float) / 2).astype(self.dtype)
        self.init_value = self.value = self.convert(init_value, "init_value")

    def _pair(self, low: ArrayLike, high: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.shape, low, self.dtype), np.full(self.shape, high, self.dtype)

    @property
    def whole(self) -> bool:
        return self.dtype.kind in "iub"

    def convert(self, value: Any, key: str = "value") -> Any:
        """`value` in this factor's shape and dtype, or a ValueError that names `key`."""
        size = int(np.prod(self.shape))
        wanted = f"{size} {'whole ' * self.whole}number{'s' * (size > 1)} within {show_range(self.limits)}"
        error = ValueError(f"{key} takes {wanted}, not {value!r}.")
        try:
            given = np.asarray(value).astype(float, casting="same_kind")
            given = np.full(self.shape, given) if given.ndim == 0 and self.broadcasts else given.reshape(self.shape)
        except (TypeError, ValueError):
            raise error from None
        if not np.isfinite(given).all() or (self.whole and (given % 1).any()):
            raise error
        with np.errstate(over="ignore"):
            stored = given if self.whole else given.astype(self.dtype)
        if not self.within(stored[None], self.limits)[0]:
            raise error
        return stored.astype(self.dtype)[()]

    @staticmethod
    def within(values: np.ndarray, bounds: Sequence[ArrayLike]) -> Any:
        """Which of a batch of values lie in (low, high)."""
        inside = (values >= bounds[0]) & (values <= bounds[1])
        return inside.all(axis=tuple(range(1, inside.ndim)))

    def contains(self, x: Any) -> bool:
        try:
            self.convert(x)
        except ValueError:
            return False
        return True

    def set_value(self, value: Any) -> None:
        self.value = self.convert(value)

    def reset(self) -> None:
        self.value = self.init_value


class Box(Factor, gym.spaces.Box):
    """A continuous factor. Further keywords: `limits`, `kind`, `needs`, `apply`, `constrain_fn`."""

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: Sequence[int] | None = None,
        init_value: Any = None,
        dtype: Any = np.float32,
        **declaration: Any,
    ) -> None:
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high), np.shape(init_value))
        super().__init__(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, np.dtype(dtype))
        self._declare(self.low, self.high, init_value, **declaration)


class RGBBox(Box):
    """A colour. It trains on channel values 32 to 223; the rest of the cube is held out."""

    def __init__(
        self,
        shape: Sequence[int] = (3,),
        init_value: Any = None,
        low: ArrayLike = 32,
        high: ArrayLike = 223,
        **declaration: Any,
    ) -> None:
        declaration = {"limits": (0, 255), "kind": "appearance", **declaration}
        super().__init__(low, high, shape, init_value, np.uint8, **declaration)

    def convert(self, value: Any, key: str = "value") -> Any:
        if value is None:
            raise ValueError(f"{key} has no value. In YAML, quote a colour such as '#ff8800'.")
        if isinstance(value, str):
            text = value.strip()
            if not text.startswith("#"):
                text = checks.choose(f"colour for {key}", text, ImageColor.colormap)
            try:
                value = np.broadcast_to(ImageColor.getrgb(text), self.shape)
            except ValueError:
                raise ValueError(f"{key} takes a colour such as '#ff8800', not {value!r}.") from None
        color = super().convert(value, key)
        if np.asarray(value).dtype.kind == "f" and color.max() == 1:
            raise ValueError(f"{key} takes channel values from 0 to 255, not from 0 to 1; got {value!r}.")
        return color


class Discrete(Factor, gym.spaces.Discrete):
    """A factor that trains on the `n` whole numbers from `start`."""

    def __init__(self, n: int, init_value: Any = None, start: int = 0, **declaration: Any) -> None:
        super().__init__(n, start=start)
        self._declare(start, start + n - 1, init_value, **declaration)


class MultiDiscrete(Factor, gym.spaces.MultiDiscrete):
    """Several whole numbers; entry i trains on `nvec[i]` values from `start`."""

    broadcasts = True

    def __init__(self, nvec: ArrayLike, init_value: Any = None, start: ArrayLike = 0, **declaration: Any) -> None:
        super().__init__(np.asarray(nvec), start=np.broadcast_to(start, np.shape(nvec)))
        self._declare(self.start, self.start + self.nvec - 1, init_value, **declaration)


class Dict(gym.spaces.Dict):
    """A tree of factors. Keys may be dotted: `{'agent.color': ...}` makes the group `agent`.

    Args:
        spaces: leaves and groups.
        constraints: what makes a scene valid.
        always: keys drawn at every reset unless pinned, such as start positions.
        curated: the keys that `'all'` and the kinds stand for, where that is not every key.
        constrain_fn: a test of this group's whole value; draws are repeated until it passes.
    """

    def __init__(
        self,
        spaces: Mapping[str, Any] | None = None,
        constraints: Iterable[Constraint] = (),
        always: Iterable[str] = (),
        curated: Iterable[str] | None = None,
        constrain_fn: Callable[[Any], bool] | None = None,
    ) -> None:
        children: dict[str, Any] = {}
        groups: dict[str, dict[str, Any]] = {}
        for key, child in (spaces or {}).items():
            head, _, rest = key.partition(".")
            if not isinstance(child, Factor | Dict):
                raise ValueError(f"Factor {key!r} must be a stable_worldmodel.spaces space, not {child!r}.")
            if head in children and bool(rest) != (head in groups):
                raise ValueError(f"{head!r} is declared both whole and by dotted keys; use one form.")
            if rest:
                groups.setdefault(head, {})[rest] = child
            children[head] = child
        children.update({head: Dict(group) for head, group in groups.items()})
        super().__init__(list(children.items()))

        self.leaves: dict[str, Factor] = {}
        self.constraints, self.always = list(constraints), list(always)
        for head, child in children.items():
            if isinstance(child, Dict):
                self.leaves.update({f"{head}.{key}": leaf for key, leaf in child.leaves.items()})
                self.constraints += [constraint.within(head) for constraint in child.constraints]
                self.always += [f"{head}.{key}" for key in child.always]
            else:
                self.leaves[head] = child
        self.curated = list(self.leaves if curated is None else curated)
        self.constrain_fn = constrain_fn
        self.seeds = SeedCounter()

    def __getitem__(self, key: str) -> Any:
        head, _, rest = key.partition(".")
        child: Any = self.spaces[head]
        return child[rest] if rest else child

    def names(self) -> list[str]:
        return list(self.leaves)

    def select(self, patterns: str | Iterable[str]) -> list[str]:
        """The leaves that dotted keys, groups, globs, kinds or `'all'` stand for."""
        if not isinstance(patterns, Iterable) or isinstance(patterns, Mapping):
            raise ValueError(f"Expected a list of factor keys, not {patterns!r}.")
        chosen: set[str] = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            text = str(pattern).strip().casefold()
            found = [key for key in self.leaves if fnmatchcase(f"{key.casefold()}.", f"{text}.*")]
            found = found or [key for key in self.curated if text in ("all", self.leaves[key].kind)]
            if not found and text != "all":
                raise checks.unknown("factor", pattern, [*self.leaves, *self.spaces, "all"])
            chosen.update(found)
        return [key for key in self.leaves if key in chosen]

    def parameter(self, param: str, index: int | str | None = None) -> list[str]:
        """The factors that a dynamics shift's `param` and `index` name."""
        if index is not None:
            raise ValueError(f"This env's factors are named by `param` alone; remove index={index!r}.")
        return self.select(param)

    def all_constraints(self) -> list[Constraint]:
        """The declared constraints, and one for each `constrain_fn` in the tree."""
        paths = dict.fromkeys(key.rsplit(".", up)[0] for key in self.leaves for up in range(key.count(".") + 1))
        nodes = [
            (self, self.names()),
            *((self[path], self.select(path)) for path in paths if self[path].constrain_fn),
        ]
        return self.constraints + [
            Constraint(tuple(reversed(keys)), self._row_by_row(node), "constrain_fn must accept the value", 1)
            for node, keys in nodes
            if node.constrain_fn
        ]

    def _row_by_row(self, node: Any) -> Callable[[Factors], np.ndarray]:
        def holds(factors: Factors) -> np.ndarray:
            verdicts = []
            for row in range(len(next(iter(factors.values())))):
                self.show(factors, row)  # the function may read other factors' `.value`
                verdicts.append(node.constrain_fn(node.value))
            return np.array(verdicts, bool)

        return holds

    def defaults(self, count: int) -> Factors:
        return {key: np.repeat(np.asarray(leaf.init_value)[None], count, 0) for key, leaf in self.leaves.items()}

    def current(self) -> Factors:
        """The leaves' `.value`, as a batch of one."""
        return {key: np.array([leaf.value]) for key, leaf in self.leaves.items()}

    def show(self, factors: Factors, row: int = 0) -> None:
        """Make one row of a batch the leaves' current `.value`."""
        for key, values in factors.items():
            self.leaves[key].value = values[row].copy()

    @property
    def value(self) -> dict[str, Any]:
        return {head: self[head].value for head in self.spaces}

    def set_value(self, values: Mapping[str, Any]) -> None:
        for key, value in Variation(self, {"variation_values": values}).pinned.items():
            self.leaves[key].value = value

    def update(self, keys: Iterable[str]) -> None:
        """Draw new values for `keys`; the others keep theirs."""
        variation = Variation(self, {"variation": keys}, always=())
        self.show(variation.redraw(self.current(), self.seeds.take(1)))

    def reset(self) -> None:
        for leaf in self.leaves.values():
            leaf.reset()

    def seed(self, seed: Any = None) -> Any:
        if isinstance(seed, int):
            self.seeds = SeedCounter(seed)
        return super().seed(seed)

    def table(self) -> Sequence[Sequence[str]]:
        """A header, then one row of text per factor."""
        return [("factor", "kind", "type", "training range", "limits", "default", "shows with")] + [
            (
                key,
                leaf.kind,
                f"{type(leaf).__name__} {leaf.dtype}{list(leaf.shape) if leaf.shape else ''}",
                show_range(leaf.range),
                show_range(leaf.limits),
                "drawn" if key in self.always else _show(leaf.init_value),
                ", ".join(leaf.needs),
            )
            for key, leaf in self.leaves.items()
        ]

    def to_str(self) -> str:
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def reset_variation_space(
    variation_space: Dict,
    seed: int | None = None,
    options: Mapping[str, Any] | None = None,
    default_variations: Iterable[str] = (),
) -> None:
    """Give every factor its value for a new episode; call it from a Gymnasium env's `reset`.

    `default_variations` are drawn whatever `options` lists. Options of the env's own are left to the env,
    unless they look like a misspelling of a variation option.
    """
    ours = {name: value for name, value in (options or {}).items() if checks.nearest(name, OPTIONS, 0.75)}
    variation = Variation(variation_space, ours, [*variation_space.always, *default_variations])
    variation_space.show(variation.draw(variation_space.seeds.take(1, seed)))
