"""The shadows of one light, from a depth map of the scene as the light sees it."""

import math
from typing import Any, NamedTuple

from stable_worldmodel.rendering.raster.lanes import (
    COUNT,
    TILE,
    Floats,
    Ints,
    any_lane,
    floats,
    floor,
    gather,
    inlined,
    ints,
    routine,
    where,
)
from stable_worldmodel.rendering.raster.placing import Lens, Tiles, is_empty, lens_of, widening
from stable_worldmodel.rendering.raster.vectors import Matrix, Vec, Vector, cross, dot, matrix, put, times, unit, vec

_TEXEL_PIXELS = 1.3
"""How wide a texel of the map is, in pixels at the distance that the camera looks at."""
_LIFT = 1.5
_BIAS = 1.5
"""In texels, how far a point is moved off its surface and towards the light, so that it does not shade itself."""


class Shadows(NamedTuple):
    """Attributes:
    to_light, offset: take the camera's view space to the light's.
    tiles: those of the map that hold anything.
    depths: the map.
    """

    to_light: Matrix
    offset: Vector
    lens: Lens
    tiles: Tiles
    depths: Any


@routine
def aim(light_camera: Any, light: Any, camera: Any, side: int) -> bool:
    """Make `light_camera` look from the light at what `camera` looks at; false if the light faces away from it."""
    focus = vec(camera.position) + vec(camera.axes[2]) * camera.distance
    position = vec(light.position)
    is_wide = not light.directional and light.cutoff_cosine < 0.1
    forward = unit(focus - position if is_wide else vec(light.direction))
    right = unit(cross(forward, Vec(0.0, 1.0, 0.0) if abs(forward.y) < 0.9 else Vec(1.0, 0.0, 0.0)))
    down = cross(forward, right)
    if light.directional:
        position = forward * min(dot(position, forward), dot(focus, forward) - camera.distance)
    target = times(Matrix(right, down, forward), focus - position)
    if not target.z > 0.01 * camera.distance:
        return False

    lens = lens_of(camera)
    texel = _TEXEL_PIXELS * lens.pixel_height * widening(lens, camera.distance)
    put(light_camera.position, position)
    put(light_camera.axes[0], right)
    put(light_camera.axes[1], down)
    put(light_camera.axes[2], forward)
    light_camera.orthographic = light.directional
    light_camera.near = 0.01 * target.z
    light_camera.focal[0] = light_camera.focal[1] = 1 / texel if light.directional else target.z / texel
    # The map moves by whole texels, or the shadows of things that stand still would crawl as the camera moves.
    light_camera.center[0] = side / 2 - math.floor(target.x / texel)
    light_camera.center[1] = side / 2 - math.floor(target.y / texel)
    return True


@inlined
def shadows_of(light_camera: Any, camera: Any, tiles: Tiles, depths: Any) -> Shadows:
    to_view = matrix(camera.axes)
    axes = matrix(light_camera.axes)
    to_light = Matrix(times(to_view, axes.x), times(to_view, axes.y), times(to_view, axes.z))
    offset = times(axes, vec(camera.position) - vec(light_camera.position))
    return Shadows(to_light, offset, lens_of(light_camera), tiles, depths)


@inlined
def unshadowed(shadows: Shadows, point: Vector, normal: Vector, casts: bool) -> Floats:
    """The share of the light that reaches points in view space. `casts` says that their surface is in the map."""
    if is_empty(shadows.tiles):
        return floats(1.0)
    lens = shadows.lens
    seen = times(shadows.to_light, point) + shadows.offset
    bias = floats(0.0)
    if casts:
        texel = widening(lens, seen.z) * lens.pixel_height
        seen = seen + times(shadows.to_light, normal) * (texel * _LIFT)
        bias = texel * _BIAS
    inverse_w = 1.0 / widening(lens, seen.z)
    x = seen.x * inverse_w * (1 / lens.pixel_width) + (lens.center_x - 0.5)
    y = seen.y * inverse_w * (1 / lens.pixel_height) + (lens.center_y - 0.5)
    tiles = shadows.tiles
    within_columns = (x > TILE * tiles.left) & (x < TILE * tiles.right - 1)
    within = within_columns & (y > TILE * tiles.top) & (y < TILE * tiles.bottom - 1) & (seen.z > 0)
    if not any_lane(within):
        return floats(1.0)

    depth = seen.z - bias
    column = ints(x)
    row = ints(y)
    rightward = x - floor(x)
    above = _lit_between(shadows.depths, row, column, rightward, depth)
    below = _lit_between(shadows.depths, row + 1, column, rightward, depth)
    return where(within, above + (below - above) * (y - floor(y)), 1.0)


@inlined
def _lit_between(depths: Any, row: Ints, column: Ints, rightward: Floats, depth: Floats) -> Floats:
    """Blends the tests against a texel and its right neighbour."""
    start = (row >> 2) * (depths.shape[2] * COUNT) + (row & 3) * TILE
    left = gather(depths, start + (column >> 2) * COUNT + (column & 3))
    right = gather(depths, start + ((column + 1) >> 2) * COUNT + ((column + 1) & 3))
    return where(depth < left, 1 - rightward, 0.0) + where(depth < right, rightward, 0.0)
