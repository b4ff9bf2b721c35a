"""Which point of a texture lies at a point of an item, by MuJoCo's conventions."""

import math
from typing import Any, NamedTuple

from stable_worldmodel.rendering.raster.atlas import on_cube
from stable_worldmodel.rendering.raster.lanes import Floats, inlined, ints, load, maximum, minimum, sqrt, where
from stable_worldmodel.rendering.raster.placing import Lens, Placed
from stable_worldmodel.rendering.raster.records import (
    ALONG_Z,
    AROUND_Z,
    BOX,
    BY_FACE,
    CAPSULE,
    CUBE_MAP,
    ELLIPSOID,
    MESH,
    NONE,
    PLANE,
    TEXTURE_U,
    TEXTURE_V,
    Assets,
)
from stable_worldmodel.rendering.raster.triangles import meshes_of
from stable_worldmodel.rendering.raster.vectors import Matrix, Vec, Vector, dot, times


class Mapping(NamedTuple):
    """How a texture lies on one item.

    Attributes:
        to_texture: takes offsets from the item's centre, in view space, to where the texture is laid out.
        repeat_u, repeat_v: how often it repeats from -1 to 1 there.
        start_u, start_v: the coordinates at the item's centre.
        density: for coordinates that a mesh carries, their change per metre.
    """

    kind: int
    to_texture: Matrix
    repeat_u: float
    repeat_v: float
    start_u: float
    start_v: float
    density: float


@inlined
def mapping_of(item: Any, style: Any, placed: Placed, assets: Assets) -> Mapping:
    if style.pattern != NONE:
        kind = ALONG_Z if item.shape == PLANE else BY_FACE
        return Mapping(kind, placed.axes, 2.0 * style.pattern_repeat, 2.0 * style.pattern_repeat, -0.5, -0.5, 0.0)
    to_texture = placed.to_unit
    if item.mapping == CUBE_MAP and item.uniform:
        to_texture = placed.axes
    elif item.shape == CAPSULE:
        to_texture = Matrix(to_texture.x, to_texture.y, placed.axes.z * (1 / max(placed.size.z, placed.size.x)))
    repeat_u = item.repeat[0] * (placed.size.x if item.uniform else 1.0)
    repeat_v = item.repeat[1] * (placed.size.y if item.uniform else 1.0)
    starts_at_corner = item.shape == BOX or (item.shape == PLANE and item.size[0] > 0 and item.size[1] > 0)
    start_u = repeat_u / 2 if starts_at_corner else -0.5
    start_v = repeat_v / 2 if starts_at_corner else -0.5
    density = meshes_of(item, assets).details[item.mesh, 0].texture_density if item.shape >= MESH else 0.0
    return Mapping(item.mapping, to_texture, repeat_u, repeat_v, start_u, start_v, density)


@inlined
def footprint(mapping: Mapping, lens: Lens, ray: Vector, w: Floats, normal: Vector) -> Vector:
    """How far a pixel reaches along each axis of the texture's space, on the plane that touches the surface."""
    slant = 1.0 / dot(normal, ray)
    slope_x = normal.x * slant
    slope_y = normal.y * slant
    rows = mapping.to_texture
    along = times(rows, ray)
    across = Vec(rows.x.x, rows.y.x, rows.z.x) - along * slope_x
    down = Vec(rows.x.y, rows.y.y, rows.z.y) - along * slope_y
    reach = Vec(
        maximum(abs(across.x), abs(down.x)), maximum(abs(across.y), abs(down.y)), maximum(abs(across.z), abs(down.z))
    )
    return reach * (w * lens.pixel_height)


@inlined
def coordinates(
    mapping: Mapping, shape: int, point: Vector, normal: Vector, reach: Vector
) -> tuple[Vector, Floats, Floats]:
    """The (u, v, face) at a point in the texture's space, and the footprints of u and v."""
    widest = maximum(maximum(reach.x, reach.y), reach.z)
    if mapping.kind == CUBE_MAP:
        at, scale = on_cube(point)
        return at, widest * scale, widest * scale

    across = point.x
    up = point.y
    reach_across = reach.x
    reach_up = reach.y
    if mapping.kind != ALONG_Z:
        on_z = (abs(normal.z) >= abs(normal.x)) & (abs(normal.z) >= abs(normal.y))
        on_x = ~on_z & (abs(normal.x) >= abs(normal.y))
        if mapping.kind == AROUND_Z:
            u = _turns(point.x, point.y)
            v = 0.5 - 0.5 * point.z
            if shape == ELLIPSOID:
                v = 2.0 * _turns(point.z, sqrt(point.x * point.x + point.y * point.y))
            elif shape != CAPSULE:
                u = where(on_z, 0.5 + 0.5 * point.x, u)
                v = where(on_z, 0.5 + 0.5 * point.y, v)
            at = Vec(u * mapping.repeat_u, v * mapping.repeat_v, ints(0))
            return at, widest * (0.2 * mapping.repeat_u), reach.z * (0.5 * mapping.repeat_v)
        across = where(on_x, point.y, point.x)
        up = where(on_z, point.y, point.z)
        reach_across = where(on_x, reach.y, reach.x)
        reach_up = where(on_z, reach.y, reach.z)
    u = across * (0.5 * mapping.repeat_u) + mapping.start_u
    v = up * (-0.5 * mapping.repeat_v) + mapping.start_v
    return Vec(u, v, ints(0)), reach_across * abs(0.5 * mapping.repeat_u), reach_up * abs(0.5 * mapping.repeat_v)


@inlined
def carried_coordinates(canvas: Any, row: int, column: int, pixel: Floats) -> tuple[Vector, Floats, Floats]:
    """Those that a mesh left on the canvas. `pixel` is their change across one."""
    at = Vec(load(canvas, (TEXTURE_U, row, column)), load(canvas, (TEXTURE_V, row, column)), ints(0))
    return at, pixel, pixel


@inlined
def _turns(x: Floats, y: Floats) -> Floats:
    """The angle of (x, y) from 0 to 1, to within a thousandth."""
    ratio = minimum(abs(x), abs(y)) / maximum(maximum(abs(x), abs(y)), 1e-20)
    angle = ratio * (0.125 + (0.273 / (2 * math.pi)) * (1 - ratio))
    angle = where(abs(y) > abs(x), 0.25 - angle, angle)
    angle = where(x < 0, 0.5 - angle, angle)
    return where(y < 0, 1 - angle, angle)
