"""An env's factors as one tree, addressed by dotted keys."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import SeedCounter
from stable_worldmodel.spaces.leaves import KINDS, ConstrainFn, Factor, sample_until, show_range, show_value
from stable_worldmodel.variation import OPTIONS, Constraint, Factors, Variation, by_key


class Dict(gym.spaces.Dict):
    """A tree of factors. Keys may be dotted: `{'agent.color': ...}` makes the group `agent`.

    Args:
        spaces: leaves and groups. They may also be given as `spaces_dict`, or as keywords.
        constraints: what makes a scene valid.
        always: keys drawn at every reset unless pinned, such as start positions.
        curated: the keys that `'all'` and the kinds stand for, where that is not every key.
        extras: keys that `'all'` and the kinds leave out, and that a group or glob stands for only if it matches
            no others. `'extras'` stands for them all.
        constrain_fn: a test of this group's whole value; draws are repeated until it passes.
        init_value: defaults for some leaves, in place of their own.
        sampling_order: the children that are drawn first, so that later ones' `constrain_fn` can read them.

    Attributes:
        leaves: every factor, by dotted key.
    """

    def __init__(
        self,
        spaces: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        constraints: Iterable[Constraint] | None = (),
        always: Iterable[str] = (),
        curated: Iterable[str] | None = None,
        constrain_fn: ConstrainFn | None = None,
        *,
        extras: Iterable[str] = (),
        init_value: Mapping[str, Any] | None = None,
        sampling_order: Sequence[str] | None = None,
        spaces_dict: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **more_spaces: Any,
    ) -> None:
        if isinstance(constraints, Mapping) or callable(always):
            raise ValueError("Give a Dict its init_value, constrain_fn and sampling_order by keyword.")
        children = _grouped({**dict(spaces or spaces_dict or {}), **more_spaces})
        super().__init__(list(children.items()))

        self.leaves: dict[str, Factor] = {}
        self.constraints = list(constraints or ())
        self.always = list(always)
        self.extras = list(extras)
        for head, child in children.items():
            if isinstance(child, Dict):
                self.leaves.update({f"{head}.{key}": leaf for key, leaf in child.leaves.items()})
                self.constraints += [constraint.within(head) for constraint in child.constraints]
                self.always += [f"{head}.{key}" for key in child.always]
                self.extras += [f"{head}.{key}" for key in child.extras]
            else:
                self.leaves[head] = child
        self.curated = [key for key in (self.leaves if curated is None else curated) if key not in self.extras]
        self.constrain_fn = constrain_fn
        self.seeds = SeedCounter()

        first = [checks.choose("key in sampling_order", head, children) for head in sampling_order or ()]
        self._order = list(dict.fromkeys([*first, *children]))
        self._nodes: dict[str, Factor | Dict] = {}
        for head in self._order:
            self._nodes[head] = children[head]
            if isinstance(children[head], Dict):
                self._nodes |= {f"{head}.{path}": node for path, node in children[head]._nodes.items()}
        for key, value in by_key(init_value, self.leaves).items():
            self.leaves[key].init_value = self.leaves[key].convert(value, key)
            self.leaves[key].reset()
        if seed is not None:
            self.seed(seed)

    # Keys

    def __getitem__(self, key: str) -> Any:
        head, _, rest = key.partition(".")
        child: Any = self.spaces[head]
        return child[rest] if rest else child

    def __setitem__(self, key: str, value: Any) -> None:
        raise ValueError(f"A variation space cannot gain {key!r} later; give every factor to its constructor.")

    def names(self) -> list[str]:
        return list(self.leaves)

    @property
    def sampling_order(self) -> list[str]:
        """The dotted keys of all groups and leaves, in the order in which `sample` draws them."""
        return list(self._nodes)

    def select(self, patterns: str | Iterable[str]) -> list[str]:
        """The leaves that dotted keys, groups, globs, kinds or `'all'` stand for."""
        if not isinstance(patterns, Iterable) or isinstance(patterns, Mapping):
            raise ValueError(f"Expected a list of factor keys, not {patterns!r}.")
        chosen: set[str] = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            chosen.update(self._matching(pattern))
        return [key for key in self.leaves if key in chosen]

    def _matching(self, pattern: str) -> list[str]:
        if isinstance(pattern, str) and pattern in self.leaves:
            return [pattern]
        text = str(pattern).strip().casefold()
        found = [key for key in self.leaves if fnmatchcase(f"{key.casefold()}.", f"{text}.*")]
        found = [key for key in found if key not in self.extras] or found
        found = found or [key for key in self.curated if text in ("all", self.leaves[key].kind)]
        if not found and text == "extras":
            return self.extras
        if not found and text in KINDS:
            raise ValueError(f"{pattern!r} stands for no factor of this env. `swm fovs` lists the keys that it has.")
        if not found and text != "all":
            raise checks.unknown("factor", pattern, [*self.leaves, *self.spaces, "all"])
        return found

    def parameter(self, param: str, index: int | str | None = None) -> list[str]:
        """The factors that a dynamics shift's `param` and `index` name."""
        if index is not None:
            raise ValueError(f"This env's factors are named by `param` alone; remove index={index!r}.")
        return self.select(param)

    # Batches of values

    def defaults(self, count: int) -> Factors:
        return {key: np.repeat(np.asarray(leaf.init_value)[None], count, 0) for key, leaf in self.leaves.items()}

    def current(self) -> Factors:
        """The leaves' `.value`, as a batch of one."""
        return {key: np.array([leaf.value]) for key, leaf in self.leaves.items()}

    def show(self, factors: Factors, row: int = 0) -> None:
        """Make one row of a batch the leaves' current `.value`."""
        for key, values in factors.items():
            self.leaves[key].value = values[row].copy()

    def all_constraints(self) -> list[Constraint]:
        """The declared constraints, and one for each `constrain_fn` in the tree."""
        constraints = list(self.constraints)
        for path, node in {"": self, **self._nodes}.items():
            if node.constrain_fn is not None:
                # The function may read any factor. Its own give way first, and then the others, last to first.
                latest_first = [key for key in reversed(self._nodes) if key in self.leaves]
                own = [key for key in latest_first if not path or f"{key}.".startswith(f"{path}.")]
                keys = tuple(dict.fromkeys([*own, *latest_first]))
                rule = f"the constrain_fn of {path or 'the space'} must accept the value"
                constraints.append(Constraint(keys, self._row_by_row(node), rule, refused_pins=1))
        return constraints

    def _row_by_row(self, node: Any) -> Callable[[Factors], np.ndarray]:
        def holds(factors: Factors) -> np.ndarray:
            verdicts = []
            for row in range(len(next(iter(factors.values())))):
                self.show(factors, row)
                verdicts.append(bool(node.constrain_fn(node.value)))
            return np.array(verdicts, bool)

        return holds

    # The current value

    @property
    def value(self) -> dict[str, Any]:
        return {head: self[head].value for head in self.spaces}

    @property
    def init_value(self) -> dict[str, Any]:
        return {head: self[head].init_value for head in self.spaces}

    def set_value(self, values: Mapping[str, Any]) -> None:
        """Set the leaves that `values` names, by dotted or nested keys. If one is refused, none changes."""
        given = by_key(values, self.leaves)
        with self._restored_on_error():
            for key, value in given.items():
                self.leaves[key].value = self.leaves[key].convert(value, key)
            for key, value in given.items():
                self.leaves[key].allowed(value, key)

    def set_init_value(self, values: Mapping[str, Any]) -> None:
        """Change the defaults of the leaves that `values` names."""
        checked = {key: self.leaves[key].allowed(value, key) for key, value in by_key(values, self.leaves).items()}
        for key, value in checked.items():
            self.leaves[key].init_value = value

    @contextmanager
    def _restored_on_error(self) -> Iterator[None]:
        before = self.current()
        try:
            yield
        except ValueError, RuntimeError:
            self.show(before)
            raise

    def update(self, keys: Iterable[str]) -> None:
        """Draw new values for `keys` from their training ranges; the others keep theirs."""
        variation = Variation(self, {"variation": keys}, always=())
        with self._restored_on_error():
            self.show(variation.redraw(self.current(), self.seeds.take(1)))

    def reset(self) -> None:
        for leaf in self.leaves.values():
            leaf.reset()

    def contains(self, x: Any) -> bool:
        return super().contains(x) and (self.constrain_fn is None or bool(self.constrain_fn(x)))

    def check(self, debug: bool = False) -> bool:
        """Whether the current value is allowed. With `debug`, the keys of those that are not are printed."""
        refused = [path for path, node in self._nodes.items() if not node.contains(node.value)]
        if debug and refused:
            print(f"These factors' values are not allowed: {', '.join(refused)}")
        return not refused and (self.constrain_fn is None or bool(self.constrain_fn(self.value)))

    def sample(  # type: ignore[override]
        self,
        mask: Mapping[str, Any] | None = None,
        max_tries: int = 1000,
        warn_after_s: float | None = None,
        set_value: bool = True,
    ) -> dict[str, Any]:
        """A value that passes every `constrain_fn`; it becomes the current one. `warn_after_s` has no effect."""

        def draw() -> dict[str, Any]:
            for head in self._order:
                self[head].sample((mask or {}).get(head), max_tries=max_tries)
            return self.value

        before = self.current()
        with self._restored_on_error():
            value = sample_until(draw, self.constrain_fn, max_tries)
        if not set_value:
            self.show(before)
        return value

    def seed(self, seed: Any = None) -> Any:
        if isinstance(seed, Integral):
            seed = int(seed)
            self.seeds = SeedCounter(seed)
        return super().seed(seed)

    def follow(self, episode_seed: int) -> None:
        """Make what `sample` draws anywhere in the tree follow from an episode's seed. It is quicker than `seed`."""
        generator = np.random.default_rng(episode_seed)
        for node in self._nodes.values():
            node._np_random = generator  # type: ignore[union-attr]
            if isinstance(node, Dict):
                node.seeds = SeedCounter(episode_seed)

    # Listings

    def table(self) -> Sequence[Sequence[str]]:
        """A header, then one row of text per factor."""
        return [("factor", "kind", "type", "training range", "limits", "default", "shows with")] + [
            (
                key,
                leaf.kind,
                f"{type(leaf).__name__} {leaf.dtype}{list(leaf.shape) if leaf.shape else ''}",
                show_range(leaf.range),
                show_range(leaf.limits),
                "drawn" if key in self.always else show_value(leaf.init_value),
                ", ".join(leaf.needs),
            )
            for key, leaf in self.leaves.items()
        ]

    def to_str(self) -> str:
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _grouped(spaces: Mapping[str, Any]) -> dict[str, Any]:
    """The children of a tree, with those under dotted keys gathered into groups."""
    children: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for key, child in spaces.items():
        head, _, rest = key.partition(".")
        if not isinstance(child, Factor | Dict):
            raise ValueError(f"Factor {key!r} must be a stable_worldmodel.spaces space, not {child!r}.")
        if head in children and bool(rest) != (head in groups):
            raise ValueError(f"{head!r} is declared both whole and by dotted keys; use one form.")
        if rest:
            groups.setdefault(head, {})[rest] = child
        children[head] = child
    return children | {head: Dict(group) for head, group in groups.items()}


def reset_variation_space(
    variation_space: Dict,
    seed: int | None = None,
    options: Mapping[str, Any] | None = None,
    default_variations: Iterable[str] | None = (),
) -> None:
    """Give every factor its value for a new episode; call it from a Gymnasium env's `reset`.

    `default_variations` are drawn whatever `options` lists. Options of the env's own are left to the env,
    unless they look like a misspelling of a variation option.
    """
    ours = {name: value for name, value in (options or {}).items() if checks.nearest(name, OPTIONS, cutoff=0.75)}
    variation = Variation(variation_space, ours, always=[*variation_space.always, *(default_variations or ())])
    seeds = variation_space.seeds.take(1, seed)
    variation_space.show(variation.draw(seeds))
    variation_space.follow(int(seeds[0]))
