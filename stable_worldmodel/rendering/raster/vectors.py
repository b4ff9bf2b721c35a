"""Vectors and colours in compiled code. Their components are plain numbers, or lanes with one for each pixel."""

import math
import operator
from typing import Any, NamedTuple

from numba.extending import overload

from stable_worldmodel.rendering.raster.lanes import Floats, Mask, floats, inlined, maximum, minimum, sqrt, where


class _Vec(NamedTuple):
    x: Any
    y: Any
    z: Any


Vec: Any = _Vec
"""In compiled code, `+`, `-` and `*` act on each component, and a number may stand on their right."""
Vector = Any
"""A `Vec`, in annotations. A type checker would take its operators for those of a tuple."""


class Matrix(NamedTuple):
    """Three rows."""

    x: Vector
    y: Vector
    z: Vector


def _is_vec(kind: Any) -> bool:
    return getattr(kind, "instance_class", None) is Vec


def _componentwise(function: Any) -> None:
    def implementation(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (numba compares the signatures)
        if _is_vec(a) and _is_vec(b):
            return lambda a, b: Vec(function(a.x, b.x), function(a.y, b.y), function(a.z, b.z))
        if _is_vec(a):
            return lambda a, b: Vec(function(a.x, b), function(a.y, b), function(a.z, b))
        return None

    overload(function, jit_options={"forceinline": True})(implementation)


for _function in (operator.add, operator.sub, operator.mul):
    _componentwise(_function)


@inlined
def vec(array: Any) -> Vector:
    return Vec(1.0 * array[0], 1.0 * array[1], 1.0 * array[2])


@inlined
def matrix(array: Any) -> Matrix:
    return Matrix(vec(array[0]), vec(array[1]), vec(array[2]))


@inlined
def put(array: Any, vector: Vector) -> None:
    array[0] = vector.x
    array[1] = vector.y
    array[2] = vector.z


@inlined
def spread(vector: Vector) -> Vector:
    """The same vector in every lane."""
    return Vec(floats(vector.x), floats(vector.y), floats(vector.z))


@inlined
def dot(a: Vector, b: Vector) -> Any:
    return a.x * b.x + a.y * b.y + a.z * b.z


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return Vec(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@inlined
def times(rows: Matrix, vector: Vector) -> Vector:
    return Vec(dot(rows.x, vector), dot(rows.y, vector), dot(rows.z, vector))


@inlined
def combine(rows: Matrix, weights: Vector) -> Vector:
    """The weighted sum of the rows, which is the transposed matrix times `weights`."""
    return rows.x * weights.x + rows.y * weights.y + rows.z * weights.z


@inlined
def unit(vector: Vector) -> Vector:
    """For plain numbers; `normalized` is for lanes."""
    return vector * (1.0 / math.sqrt(dot(vector, vector) + 1e-300))


@inlined
def normalized(vector: Vector) -> Vector:
    return vector * (1.0 / sqrt(dot(vector, vector)))


@inlined
def choose(mask: Mask, chosen: Vector, other: Vector) -> Vector:
    return Vec(where(mask, chosen.x, other.x), where(mask, chosen.y, other.y), where(mask, chosen.z, other.z))


@inlined
def clip(value: Floats, low: Any, high: Any) -> Floats:
    return minimum(maximum(value, low), high)
