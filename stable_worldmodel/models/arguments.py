"""The arguments of a model's constructor: their types, limits and defaults."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import annotations_of, between, convert, signature_of

Width = Annotated[int, between(1, 65_536)]
"""The size of a layer."""

Depth = Annotated[int, between(1, 256)]
"""A number of layers, heads or networks."""

Frames = Annotated[int, between(1, 1024)]
Weight = Annotated[float, between(0)]
Dropout = Annotated[float, between(0, 0.99)]

_KEYWORDS = inspect.Parameter.VAR_KEYWORD
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, _KEYWORDS)


def _parameters(kind: type) -> Iterator[tuple[inspect.Parameter, Any]]:
    """The parameters after the spec, and their types. A constructor's `**keywords` go to its base class."""
    for base in kind.__mro__:
        constructor = vars(base).get("__init__")
        if constructor is None:
            continue
        declared = list(signature_of(constructor).parameters.values())
        for parameter in declared[2:]:
            if parameter.kind not in _VARIADIC:
                yield parameter, annotations_of(constructor)[parameter.name]
        if not any(parameter.kind is _KEYWORDS for parameter in declared):
            return


def _defaults(kind: type) -> dict[str, Any]:
    declared = reversed([parameter for parameter, _ in _parameters(kind)])  # so that a subclass overrules its base
    return {parameter.name: parameter.default for parameter in declared if parameter.default is not parameter.empty}


def full_arguments(kind: type, *layers: Mapping[str, Any] | None) -> dict[str, Any]:
    """A model class's typed arguments; later layers overrule earlier ones.

    Defaults are included, so that a saved model outlives a change of them.
    """
    types = {parameter.name: annotation for parameter, annotation in reversed(list(_parameters(kind)))}
    given: dict[str, Any] = {}
    for layer in layers:
        given |= checks.entries(f"argument of {kind.__name__}", layer, reversed(types))
    return _defaults(kind) | {name: convert(name, value, types[name]) for name, value in given.items()}


def called_with(kind: type, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments after the spec, by name, of a call of a model class."""
    names = [parameter.name for parameter, _ in _parameters(kind)]
    given = dict(zip(names, positional[1:], strict=False))
    return _defaults(kind) | given | {name: value for name, value in keywords.items() if name in names}
