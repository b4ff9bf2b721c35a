"""Input checks whose messages say what is allowed and what was probably meant."""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sized
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import Any, TypeVar, cast

T = TypeVar("T")

_MAX_LISTED = 60


def nearest(name: object, allowed: Iterable[str], cutoff: float = 0.4) -> str | None:
    folded = {option.casefold(): option for option in allowed}
    close = difflib.get_close_matches(str(name)[:200].casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def unknown(what: str, name: object, allowed: Iterable[str]) -> ValueError:
    allowed = list(allowed)
    guess = nearest(name, allowed)
    hint = f" Did you mean {guess!r}?" if guess else ""
    listed = ", ".join(allowed[:_MAX_LISTED]) + (", ..." if len(allowed) > _MAX_LISTED else "")
    return ValueError(f"Unknown {what} {name!r}.{hint} Allowed: {listed or 'none'}.")


def find(name: object, allowed: Iterable[str]) -> str | None:
    """The one entry of `allowed` that `name` spells, in any letter case and with dashes for underscores."""
    if not isinstance(name, str):
        return None
    allowed = list(allowed)
    if name in allowed:
        return name
    same = [option for option in allowed if _folded(option) == _folded(name)]
    return same[0] if len(same) == 1 else None


def _folded(name: object) -> str:
    return str(name).strip().casefold().replace("-", "_")


def choose(what: str, name: object, allowed: Iterable[str]) -> str:
    """What `find` gives, or a ValueError with the nearest name."""
    allowed = list(allowed)
    found = find(name, allowed)
    if found is None:
        raise unknown(what, name, allowed)
    return found


def entries(what: str, mapping: object, allowed: Iterable[str]) -> dict[str, Any]:
    """`mapping` under the names in `allowed`; None counts as empty."""
    if mapping is None:
        return {}
    allowed = list(allowed)
    if not isinstance(mapping, Mapping):
        raise ValueError(f"Expected a mapping from {what} to value, not {mapping!r}.")
    result = {}
    for name, value in mapping.items():
        key = choose(what, name, allowed)
        if key in result:
            raise ValueError(f"The {what} {key!r} is given twice.")
        result[key] = value
    return result


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    if not low <= float(value) <= high:
        wanted = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, low: int = 0, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value) or value % 1:
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    if not low <= (result := int(cast(float, value))) <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, not {value!r}.")
    return result


def flag(name: str, value: Any) -> bool:
    yes, no = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
    return choose(f"value of {name}", str(value), yes + no) in yes


def readable(version: int, latest: int) -> None:
    if version > latest:
        raise ValueError(f"its format is {version}, and this release reads up to {latest}")


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This needs the {extra!r} extra ({error}). In the stable_worldmodel clone, run: pip install ".[{extra}]"'
        ) from error


def parameters(function: Callable[..., Any]) -> list[str]:
    found = inspect.signature(function).parameters.values()
    return [p.name for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def call(what: str, function: Callable[..., T], arguments: object) -> T:
    """`function(**arguments)`, with unknown and missing arguments as ValueErrors that name them."""
    declared, names = inspect.signature(function).parameters.values(), parameters(function)
    if any(p.kind is p.VAR_KEYWORD for p in declared) and isinstance(arguments, Mapping):
        names += [name for name in arguments if name not in names]
    given = entries(what, arguments, names)
    for p in declared:
        if p.annotation is bool and p.name in given:
            given[p.name] = flag(p.name, given[p.name])
        if p.default is p.empty and p.name in names and p.name not in given:
            raise ValueError(f"The {what} {p.name!r} is required.")
    return function(**given)


def image_shape(shape: Any) -> tuple[int, int]:
    """(height, width), also from one number for both."""
    sides = [shape] * 2 if isinstance(shape, Real) else shape
    if isinstance(sides, str) or not isinstance(sides, Sized) or len(sides) != 2:
        raise ValueError(f"image_shape must be (height, width), not {shape!r}.")
    height, width = (whole("Each side of image_shape", side, 1, 4096) for side in sides)  # type: ignore[attr-defined]
    return height, width
