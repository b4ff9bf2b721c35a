"""MuJoCo's primitives, drawn by solving for where each pixel's ray meets them.

Their outlines are exact at any size and distance, and need no clipping.
"""

import math
from typing import Any

from stable_worldmodel.rendering.raster.lanes import (
    Floats,
    Mask,
    any_lane,
    floats,
    inlined,
    load,
    maximum,
    minimum,
    routine,
    sqrt,
    store,
    where,
)
from stable_worldmodel.rendering.raster.placing import Placed, lens_of, pixel_x, pixel_y, widening
from stable_worldmodel.rendering.raster.records import (
    BOX,
    CAPSULE,
    CYLINDER,
    DEPTH,
    NORMAL_X,
    NORMAL_Y,
    NORMAL_Z,
    OWNER,
)
from stable_worldmodel.rendering.raster.vectors import Vec, Vector, choose, clip, dot, times

_TIE = 1.00001
"""Of two surfaces at one depth the later wins, as in MuJoCo, and rounding does not make them flicker."""


@inlined
def is_nearest(canvas: Any, row: int, column: int, depth: Floats, near: float) -> Mask:
    return (depth > near) & (depth < load(canvas, (DEPTH, row, column)) * _TIE)


@inlined
def update(canvas: Any, index: tuple[int, int, int], mask: Mask, values: Any) -> None:
    store(canvas, index, where(mask, values, load(canvas, index)))


@inlined
def claim(canvas: Any, row: int, column: int, mask: Mask, depth: Floats, owner: int, normal: Vector) -> None:
    """Give a tile's masked pixels to an item. A shadow map keeps nothing but their depth."""
    update(canvas, (DEPTH, row, column), mask, depth)
    if len(canvas) > 1:
        update(canvas, (OWNER, row, column), mask, owner)
        update(canvas, (NORMAL_X, row, column), mask, normal.x)
        update(canvas, (NORMAL_Y, row, column), mask, normal.y)
        update(canvas, (NORMAL_Z, row, column), mask, normal.z)


@routine
def draw_plane(canvas: Any, owner: int, item: Any, placed: Placed, camera: Any) -> None:
    """Its normal is the same everywhere, and is not stored."""
    lens = lens_of(camera)
    center = times(placed.to_unit, placed.center)
    normal = placed.to_unit.z
    reach_x = 1.0 if item.size[0] else math.inf
    reach_y = 1.0 if item.size[1] else math.inf
    for row in range(placed.tiles.top, placed.tiles.bottom):
        y = pixel_y(lens, row)
        for column in range(placed.tiles.left, placed.tiles.right):
            x = pixel_x(lens, column)
            lateral = x * normal.x + y * normal.y
            depth = (center.z - lateral * (1 - lens.perspective)) / (lateral * lens.perspective + normal.z)
            w = widening(lens, depth)
            point = times(placed.to_unit, Vec(x * w, y * w, depth)) - center
            inside = (abs(point.x) <= reach_x) & (abs(point.y) <= reach_y)
            hit = inside & is_nearest(canvas, row, column, depth, lens.near)
            update(canvas, (DEPTH, row, column), hit, depth)
            update(canvas, (OWNER, row, column), hit, owner)


@routine
def draw_solid(canvas: Any, owner: int, item: Any, placed: Placed, camera: Any) -> None:
    lens = lens_of(camera)
    shape = item.shape
    half_length = placed.size.z / placed.size.x if shape == CAPSULE else 0.0
    # Rays start level with the item, where single precision suffices however small and far it is.
    center = placed.center
    w = widening(lens, center.z)
    for row in range(placed.tiles.top, placed.tiles.bottom):
        y = pixel_y(lens, row)
        for column in range(placed.tiles.left, placed.tiles.right):
            x = pixel_x(lens, column)
            origin = times(placed.to_unit, Vec(x * w - center.x, y * w - center.y, floats(0.0)))
            ray = times(placed.to_unit, Vec(x * lens.perspective, y * lens.perspective, floats(1.0)))
            if shape == BOX:
                hit, distance, normal = _box(origin, ray)
            elif shape == CYLINDER:
                hit, distance, normal = _cylinder(origin, ray)
            else:
                hit, distance, normal = _capsule(origin, ray, half_length)
            depth = distance + center.z
            hit &= is_nearest(canvas, row, column, depth, lens.near)
            if any_lane(hit):
                claim(canvas, row, column, hit, depth, owner, normal)


@inlined
def _slab(origin: Floats, ray: Floats) -> tuple[Floats, Floats]:
    """Where a ray enters and leaves the space from -1 to 1 along one axis."""
    slowness = 1.0 / where(ray == 0, 1e-20, ray)
    middle = -origin * slowness
    return middle - abs(slowness), middle + abs(slowness)


@inlined
def _tube(origin: Vector, ray: Vector) -> tuple[Mask, Floats, Floats]:
    """Whether a ray meets the endless cylinder of radius 1 around z, and where it enters and leaves."""
    speed = ray.x * ray.x + ray.y * ray.y + ray.z * ray.z * 1e-12
    approach = origin.x * ray.x + origin.y * ray.y
    discriminant = approach * approach - speed * (origin.x * origin.x + origin.y * origin.y - 1)
    half_chord = sqrt(maximum(discriminant, 0.0))
    slowness = 1.0 / speed
    return discriminant >= 0, (-approach - half_chord) * slowness, (half_chord - approach) * slowness


@inlined
def _box(origin: Vector, ray: Vector) -> tuple[Mask, Floats, Vector]:
    """Whether a ray meets the unit shape, how far along, and the normal there. So do the next two."""
    enter_x, leave_x = _slab(origin.x, ray.x)
    enter_y, leave_y = _slab(origin.y, ray.y)
    enter_z, leave_z = _slab(origin.z, ray.z)
    enter = maximum(maximum(enter_x, enter_y), enter_z)
    leave = minimum(minimum(leave_x, leave_y), leave_z)
    on_z = enter == enter_z
    on_y = (enter == enter_y) & ~on_z
    normal = Vec(where(on_y | on_z, 0.0, -ray.x), where(on_y, -ray.y, 0.0), where(on_z, -ray.z, 0.0))
    return enter <= leave, enter, normal


@inlined
def _cylinder(origin: Vector, ray: Vector) -> tuple[Mask, Floats, Vector]:
    meets, enter_side, leave_side = _tube(origin, ray)
    enter_end, leave_end = _slab(origin.z, ray.z)
    enter = maximum(enter_side, enter_end)
    point = origin + ray * enter
    zero = floats(0.0)
    normal = choose(enter_end > enter_side, Vec(zero, zero, -ray.z), Vec(point.x, point.y, zero))
    return meets & (enter <= minimum(leave_side, leave_end)), enter, normal


@inlined
def _capsule(origin: Vector, ray: Vector, half_length: float) -> tuple[Mask, Floats, Vector]:
    """A ray enters a capsule through the sphere on its axis that is nearest to where the ray enters its tube."""
    meets, enter_tube, _ = _tube(origin, ray)
    height = clip(origin.z + ray.z * enter_tube, -half_length, half_length)
    offset = Vec(origin.x, origin.y, origin.z - height)
    slowness = 1.0 / dot(ray, ray)
    closest = -dot(offset, ray) * slowness
    miss = offset + ray * closest
    clearance = 1 - dot(miss, miss)
    enter = closest - sqrt(maximum(clearance, 0.0) * slowness)
    return meets & (clearance >= 0), enter, offset + ray * enter
