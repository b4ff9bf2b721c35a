"""Where an item lies as a camera sees it, and which tiles it may cover."""

import math
from typing import Any, NamedTuple

from stable_worldmodel.rendering.raster.lanes import (
    TILE,
    Floats,
    any_lane,
    floats,
    greatest,
    inlined,
    ints,
    lane_numbers,
    least,
    routine,
)
from stable_worldmodel.rendering.raster.records import CAPSULE, PLANE
from stable_worldmodel.rendering.raster.vectors import Matrix, Vec, Vector, combine, dot, matrix, times, unit, vec

_THINNEST = 0.5
"""The least half-width of a rod or a speck, in pixels. A thinner one would fall between their centres."""


class Tiles(NamedTuple):
    """A rectangle of tiles, without its right and bottom ends."""

    left: int
    right: int
    top: int
    bottom: int


class Placed(NamedTuple):
    """An item in view space.

    Attributes:
        axes: the rows are the item's own axes.
        to_unit: takes offsets from `center` to unit space. A capsule's unit is its radius.
    """

    center: Vector
    axes: Matrix
    size: Vector
    to_unit: Matrix
    tiles: Tiles


class Lens(NamedTuple):
    """What a loop over pixels needs of a camera. `perspective` is 1, or 0 for an orthographic camera."""

    pixel_width: float
    pixel_height: float
    center_x: float
    center_y: float
    perspective: float
    near: float


@inlined
def lens_of(camera: Any) -> Lens:
    perspective = 0.0 if camera.orthographic else 1.0
    return Lens(1 / camera.focal[0], 1 / camera.focal[1], camera.center[0], camera.center[1], perspective, camera.near)


@inlined
def view_x(lens: Lens, pixel: Floats) -> Floats:
    """The view-space x of pixels' centres, at depth 1."""
    return (pixel + (0.5 - lens.center_x)) * lens.pixel_width


@inlined
def view_y(lens: Lens, pixel: Floats) -> Floats:
    return (pixel + (0.5 - lens.center_y)) * lens.pixel_height


@inlined
def pixel_x(lens: Lens, column: int) -> Floats:
    """`view_x` of a tile's pixels."""
    return view_x(lens, floats((lane_numbers() & (TILE - 1)) + TILE * column))


@inlined
def pixel_y(lens: Lens, row: int) -> Floats:
    return view_y(lens, floats((lane_numbers() >> 2) + TILE * row))


@inlined
def widening(lens: Lens, depth: Any) -> Any:
    """How much wider the view is at `depth` than at depth 1."""
    return depth * lens.perspective + (1 - lens.perspective)


@inlined
def is_empty(tiles: Tiles) -> bool:
    return tiles.left >= tiles.right or tiles.top >= tiles.bottom


@routine
def place(item: Any, camera: Any, rows: int, columns: int) -> Placed:
    """For a canvas of `rows` by `columns` tiles."""
    lens = lens_of(camera)
    to_view = matrix(camera.axes)
    center = times(to_view, vec(item.position) - vec(camera.position))
    own = _axes(item.quaternion)
    axes = Matrix(times(to_view, own.x), times(to_view, own.y), times(to_view, own.z))
    size = vec(item.size)
    if item.shape == PLANE:
        reach = Vec(size.x if size.x else math.inf, size.y if size.y else math.inf, 0.0)
        size = Vec(size.x if size.x else 1.0, size.y if size.y else 1.0, 1.0)
        scale = size
    else:
        size = _thickened(size, axes, center, lens, item.shape == CAPSULE)
        reach = Vec(size.x, size.y, size.z + size.x) if item.shape == CAPSULE else size
        scale = Vec(size.x, size.x, size.x) if item.shape == CAPSULE else size
    to_unit = Matrix(axes.x * (1 / scale.x), axes.y * (1 / scale.y), axes.z * (1 / scale.z))
    tiles = Tiles(0, columns, 0, rows)
    if reach.x + reach.y != math.inf:
        tiles = _covered(center, axes, reach, lens, rows, columns)
    return Placed(center, axes, size, to_unit, tiles)


@inlined
def _axes(quaternion: Any) -> Matrix:
    w = quaternion[0]
    x = quaternion[1]
    y = quaternion[2]
    z = quaternion[3]
    return Matrix(
        Vec(1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        Vec(2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        Vec(2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )


@inlined
def _thickened(size: Vector, axes: Matrix, center: Vector, lens: Lens, is_capsule: bool) -> Vector:
    """`size`, grown until the item is a pixel wide. A plate needs that only when it is seen edge-on."""
    thinnest = _THINNEST * lens.pixel_height * widening(lens, max(center.z, 0.0))
    if is_capsule:
        return Vec(max(size.x, thinnest), max(size.x, thinnest), size.z)
    if min(size.x, size.y, size.z) >= thinnest:
        return size
    facing = times(axes, unit(Vec(center.x * lens.perspective, center.y * lens.perspective, center.z)))
    return Vec(
        _thickness(size.x, min(size.y, size.z), facing.x, thinnest),
        _thickness(size.y, min(size.x, size.z), facing.y, thinnest),
        _thickness(size.z, min(size.x, size.y), facing.z, thinnest),
    )


@inlined
def _thickness(size: float, breadth: float, facing: float, thinnest: float) -> float:
    return max(size, thinnest - abs(facing) * breadth) if breadth > thinnest else max(size, thinnest)


@inlined
def _covered(center: Vector, axes: Matrix, reach: Vector, lens: Lens, rows: int, columns: int) -> Tiles:
    """The tiles under a box. Each of its corners takes a lane."""
    lanes = lane_numbers()
    signs = Vec(floats((lanes & 1) * 2 - 1), floats((lanes & 2) - 1), floats((lanes >> 1 & 2) - 1))
    corners = combine(axes, signs * reach) + center
    w = widening(lens, corners.z)
    x = (corners.x * (1 / lens.pixel_width) + w * lens.center_x) * (1 / TILE)
    y = (corners.y * (1 / lens.pixel_height) + w * lens.center_y) * (1 / TILE)
    in_front = corners.z > lens.near
    within_sides = any_lane(x > 0) and any_lane(x < w * columns) and any_lane(y > 0) and any_lane(y < w * rows)
    if not (within_sides and any_lane(in_front)):
        return Tiles(0, 0, 0, 0)
    if any_lane(~in_front):
        return Tiles(0, columns, 0, rows)
    column = ints(x / w)
    row = ints(y / w)
    return Tiles(
        max(least(column), 0), min(greatest(column) + 1, columns), max(least(row), 0), min(greatest(row) + 1, rows)
    )


@inlined
def faces_camera(placed: Placed, camera: Any) -> bool:
    """Whether the camera is on the upper side of a plane."""
    return (placed.axes.z.z if camera.orthographic else dot(placed.axes.z, placed.center)) < 0
