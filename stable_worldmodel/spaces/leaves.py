"""Single factors: a training range, wider limits, a default and a current value."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from stable_worldmodel._internal import checks

KINDS = ("appearance", "geometry", "physics", "start")

ConstrainFn = Callable[[Any], bool]


def show_value(value: ArrayLike) -> str:
    items = [f"{item:.4g}" for item in np.ravel(value).tolist()]
    return items[0] if len(items) == 1 else f"({', '.join(items)})"


def show_range(bounds: tuple[np.ndarray, np.ndarray]) -> str:
    return "..".join(show_value(end.flat[0] if (end == end.flat[0]).all() else end) for end in bounds)


def sample_until(draw: Callable[[], Any], accepts: ConstrainFn | None, max_tries: int) -> Any:
    for _ in range(max_tries):
        value = draw()
        if accepts is None or accepts(value):
            return value
    raise RuntimeError(f"The predicate constrain_fn is not satisfied after {max_tries} draws.")


class Factor:
    """What every leaf declares. All but `range` and `value` are keywords of its class.

    Attributes:
        range: (low, high), inclusive, that training draws from.
        limits: (low, high) that a pinned value may take. Between range and limits lies what is held out.
        init_value: its value unless it is drawn or pinned; by default the middle of its range.
        kind: `appearance` (never changes a trajectory), `geometry`, `physics` or `start`.
        categorical: whether its numbers only name things, such as shapes, so that their order means nothing.
        constrain_fn: a test that every value must pass. It may read other factors' `.value`.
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
        constrain_fn: ConstrainFn | None = None,
        limits: tuple[ArrayLike, ArrayLike] | None = None,
        kind: str = "physics",
        categorical: bool = False,
        needs: Mapping[str, Any] | None = None,
        apply: Any = None,
    ) -> None:
        self.range = self._pair(low, high)
        self.limits = self._pair(*limits) if limits else self.range
        if (self.limits[0] > self.range[0]).any() or (self.limits[1] < self.range[1]).any():
            raise ValueError(f"Limits {show_range(self.limits)} must hold the range {show_range(self.range)}.")
        self.kind = checks.choose("factor kind", kind, KINDS)
        self.categorical = categorical
        self.constrain_fn = constrain_fn
        self.needs = dict(needs or {})
        self.apply = apply
        self.init_value = self.convert(self._middle() if init_value is None else init_value, "init_value")
        self.reset()

    def _pair(self, low: ArrayLike, high: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.shape, low, self.dtype), np.full(self.shape, high, self.dtype)

    def _middle(self) -> np.ndarray:
        """Or, of a range without an end, the value nearest to zero."""
        with np.errstate(invalid="ignore"):
            middle = np.add(*self.range, dtype=float) / 2
        return np.where(np.isfinite(middle), middle, np.clip(0, *self.range)).astype(self.dtype)

    @property
    def whole(self) -> bool:
        return self.dtype.kind in "iub"

    def convert(self, value: Any, key: str = "value") -> Any:
        """`value` in this factor's shape and dtype, or a ValueError that names `key`."""
        try:
            given = np.asarray(value).astype(float, casting="same_kind")
            given = np.full(self.shape, given) if given.ndim == 0 and self.broadcasts else given.reshape(self.shape)
        except TypeError, ValueError:
            raise self._refusal(value, key) from None
        if not np.isfinite(given).all() or (self.whole and (given % 1).any()):
            raise self._refusal(value, key)
        with np.errstate(over="ignore"):
            stored = given if self.whole else given.astype(self.dtype)
        if not self.within(stored[None], self.limits)[0]:
            raise self._refusal(value, key)
        return stored.astype(self.dtype)[()]

    def _refusal(self, value: Any, key: str) -> ValueError:
        size = math.prod(self.shape)
        noun = "whole number" if self.whole else "number"
        amount = f"1 {noun}" if size == 1 else f"{size} {noun}s"
        return ValueError(f"{key} takes {amount} within {show_range(self.limits)}, not {value!r}.")

    @staticmethod
    def within(values: np.ndarray, bounds: Sequence[ArrayLike]) -> Any:
        """Which of a batch of values lie in (low, high)."""
        inside = (values >= bounds[0]) & (values <= bounds[1])
        return inside.all(axis=tuple(range(1, inside.ndim)))

    def allowed(self, value: Any, key: str = "value") -> Any:
        """`convert`, for a value that also has to pass `constrain_fn`."""
        converted = self.convert(value, key)
        if self.constrain_fn is not None and not self.constrain_fn(converted):
            raise ValueError(f"{key} = {value!r} is not contained in the space: its constrain_fn refuses it.")
        return converted

    def contains(self, x: Any) -> bool:
        """Whether `x` has this factor's shape, lies within its limits and passes `constrain_fn`."""
        try:
            self.allowed(x)
        except ValueError:
            return False
        return np.shape(x) == self.shape

    def check(self) -> bool:
        """Whether the current value is allowed."""
        return self.contains(self.value)

    def sample(
        self,
        mask: Any = None,
        probability: Any = None,
        *,
        max_tries: int = 1000,
        warn_after_s: float | None = None,
        set_value: bool = True,
    ) -> Any:
        """A value that passes `constrain_fn`; it becomes the current one. `warn_after_s` has no effect."""
        unconstrained = super().sample  # type: ignore[misc]
        value = sample_until(lambda: unconstrained(mask, probability), self.constrain_fn, max_tries)
        if set_value:
            self.value = value
        return value

    def set_value(self, value: Any) -> None:
        self.value = self.allowed(value)

    def set_init_value(self, value: Any) -> None:
        self.init_value = self.allowed(value, "init_value")

    def reset(self) -> None:
        self.value = self.init_value.copy()


def _split_off_function(argument: Any, default: Any, declaration: dict[str, Any]) -> Any:
    """galilai-group's spaces take `constrain_fn` in the position where ours take a dtype or a start."""
    if argument is None:
        return default
    if callable(argument) and not isinstance(argument, type):
        declaration["constrain_fn"] = argument
        return default
    return argument


class Box(Factor, gym.spaces.Box):
    """A continuous factor that trains on `low` to `high`. `Factor` lists the further keywords."""

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: Sequence[int] | None = None,
        init_value: Any = None,
        dtype: Any = np.float32,
        *,
        seed: int | None = None,
        **declaration: Any,
    ) -> None:
        dtype = np.dtype(_split_off_function(dtype, np.float32, declaration))
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high), np.shape(init_value))
        super().__init__(np.full(shape, low, dtype), np.full(shape, high, dtype), tuple(shape), dtype, seed)
        self._declare(self.low, self.high, init_value, **declaration)


class RGBBox(Box):
    """A colour. It trains on channel values `low` to `high`; the rest of the cube is held out."""

    def __init__(
        self,
        shape: Sequence[int] = (3,),
        init_value: Any = None,
        low: ArrayLike = 32,
        high: ArrayLike = 223,
        **declaration: Any,
    ) -> None:
        if 3 not in shape:
            raise ValueError(f"The shape of a colour must have a channel of size 3, unlike {tuple(shape)}.")
        declaration = {"limits": (0, 255), "kind": "appearance", **declaration}
        super().__init__(low, high, shape, init_value, np.uint8, **declaration)
        self.low, self.high = self.limits  # as a Gymnasium space, it holds every colour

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

    def __init__(
        self, n: int, init_value: Any = None, start: Any = 0, *, seed: int | None = None, **declaration: Any
    ) -> None:
        start = _split_off_function(start, 0, declaration)
        super().__init__(n, seed=seed, start=start, dtype=declaration.pop("dtype", np.int64))
        self._declare(start, start + n - 1, init_value, **declaration)


class MultiDiscrete(Factor, gym.spaces.MultiDiscrete):
    """Several whole numbers; entry i trains on `nvec[i]` values from `start`."""

    broadcasts = True

    def __init__(
        self,
        nvec: ArrayLike,
        init_value: Any = None,
        start: Any = 0,
        *,
        dtype: Any = np.int64,
        seed: int | None = None,
        **declaration: Any,
    ) -> None:
        starts = np.broadcast_to(_split_off_function(start, 0, declaration), np.shape(nvec))
        super().__init__(np.asarray(nvec), dtype, seed, starts)
        self._declare(self.start, self.start + self.nvec - 1, init_value, **declaration)
