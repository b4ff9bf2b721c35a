"""The colour of each pixel, once it is known which item the pixel shows."""

from typing import Any, NamedTuple

import numpy as np

from stable_worldmodel.rendering.raster.atlas import packed, sample, unpacked
from stable_worldmodel.rendering.raster.lanes import (
    Floats,
    any_lane,
    floats,
    inlined,
    ints,
    load,
    maximum,
    minimum,
    routine,
)
from stable_worldmodel.rendering.raster.lighting import illuminate
from stable_worldmodel.rendering.raster.placing import Lens, Placed, faces_camera, lens_of, pixel_x, pixel_y, widening
from stable_worldmodel.rendering.raster.records import (
    BOX,
    BY_VERTEX,
    COLOR,
    CUBE_MAP,
    DEPTH,
    NONE,
    NORMAL_X,
    NORMAL_Y,
    NORMAL_Z,
    OWNER,
    PLANE,
    Assets,
)
from stable_worldmodel.rendering.raster.shadows import Shadows, unshadowed
from stable_worldmodel.rendering.raster.solids import update
from stable_worldmodel.rendering.raster.texturing import (
    Mapping,
    carried_coordinates,
    coordinates,
    footprint,
    mapping_of,
)
from stable_worldmodel.rendering.raster.vectors import (
    Vec,
    Vector,
    combine,
    dot,
    normalized,
    spread,
    times,
    unit,
    vec,
)

_PHONG_EXPONENT = 32.0
"""For a shininess of 1. OpenGL's is 128, for half the angle."""
_DIMMEST_PAINT = 0.5
_BRIGHTEST_PAINT = 1.1
"""Paint shows its very colour where it faces the camera, and between these shares of it elsewhere."""
_GLOOM = 0.05
"""Added to every brightness, so that paint shows in the dark."""
_UNDERSIDE_ALPHA = 0.3
"""MuJoCo draws a plane this faintly from below."""


class Setting(NamedTuple):
    """What all the items of one frame are shaded with. `gain` multiplies the lights."""

    canvas: np.ndarray
    camera: Any
    lights: np.ndarray
    gain: Vector
    shadows: Shadows


class _Pixels(NamedTuple):
    """A tile of an item's surface, in view space. `w` is the view's `widening` there."""

    row: int
    column: int
    ray: Vector
    w: Floats
    point: Vector
    normal: Vector


@routine
def shade(setting: Setting, assets: Assets, owner: int, item: Any, style: Any, placed: Placed) -> None:
    """Colour the pixels that an item owns."""
    canvas = setting.canvas
    lens = lens_of(setting.camera)
    is_plane = item.shape == PLANE
    plane_normal = placed.axes.z * (1.0 if faces_camera(placed, setting.camera) else -1.0)
    opacity = opacity_of(item, placed, setting.camera)

    has_pattern = style.pattern != NONE
    has_texture = item.texture != NONE and not (style.plain or style.painted or has_pattern)
    atlas = assets.patterns if has_pattern else assets.textures
    texture = atlas.textures[style.pattern if has_pattern else max(item.texture, 0)]
    mapping = mapping_of(item, style, placed, assets)
    color = vec(style.paint) if style.painted else vec(item.color)
    if item.texture != NONE and not (has_texture or style.painted):
        color = color * vec(item.texture_mean)

    ceiling = _ceiling(setting.lights)
    exposure = floats(1.0)
    if style.painted and not is_plane:
        exposure = 1.0 / _reference_light(item, style, placed, lens.perspective, setting.lights)

    for row in range(placed.tiles.top, placed.tiles.bottom):
        for column in range(placed.tiles.left, placed.tiles.right):
            owned = load(canvas, (OWNER, row, column)) == owner
            if not any_lane(owned):
                continue
            normal = spread(plane_normal)
            if not is_plane:
                normal = normalized(combine(placed.to_unit, _stored_normal(canvas, row, column)))
            pixels = _pixels(canvas, lens, row, column, normal)

            texel = spread(Vec(1.0, 1.0, 1.0))
            if has_pattern or has_texture:
                texel = _texel(canvas, lens, pixels, item.shape, placed, mapping, atlas.texels, texture)
            albedo = (vec(style.ink) - color) * texel + color if has_pattern else spread(color)
            shaded = _lit(setting, pixels, item, style.painted, albedo, exposure)
            if has_texture:
                shaded = Vec(minimum(shaded.x, ceiling), minimum(shaded.y, ceiling), minimum(shaded.z, ceiling)) * texel
            if opacity < 1:
                behind = unpacked(ints(load(canvas, (COLOR, row, column))))
                shaded = behind + (shaded - behind) * opacity
            update(canvas, (COLOR, row, column), owned, floats(packed(shaded)))


@inlined
def opacity_of(item: Any, placed: Placed, camera: Any) -> float:
    from_below = item.shape == PLANE and not faces_camera(placed, camera)
    alpha = min(item.color[3], 1.0) * (_UNDERSIDE_ALPHA if from_below else 1.0)
    return 1 - (1 - alpha) ** 2  # MuJoCo draws a translucent geom twice


@inlined
def _ceiling(lights: Any) -> float:
    """MuJoCo clips light before it applies a texture, but adds a light with shadows in a pass of its own."""
    for number in range(len(lights)):
        if lights[number].casts_shadow:
            return 2.0
    return 1.0


@inlined
def _pixels(canvas: Any, lens: Lens, row: int, column: int, normal: Vector) -> _Pixels:
    x = pixel_x(lens, column)
    y = pixel_y(lens, row)
    depth = load(canvas, (DEPTH, row, column))
    w = widening(lens, depth)
    ray = Vec(x * lens.perspective, y * lens.perspective, floats(1.0))
    return _Pixels(row, column, ray, w, Vec(x * w, y * w, depth), normal)


@inlined
def _texel(
    canvas: Any, lens: Lens, pixels: _Pixels, shape: int, placed: Placed, mapping: Mapping, texels: Any, texture: Any
) -> Vector:
    if mapping.kind == BY_VERTEX:
        across_pixel = pixels.w * (lens.pixel_height * mapping.density)
        at, footprint_u, footprint_v = carried_coordinates(canvas, pixels.row, pixels.column, across_pixel)
    else:
        inside = times(mapping.to_texture, pixels.point - placed.center)
        reach = footprint(mapping, lens, pixels.ray, pixels.w, pixels.normal)
        at, footprint_u, footprint_v = coordinates(mapping, shape, inside, times(placed.axes, pixels.normal), reach)
    return unpacked(sample(texels, texture, at, footprint_u, footprint_v, mapping.kind != CUBE_MAP))


@inlined
def _lit(setting: Setting, pixels: _Pixels, item: Any, is_paint: bool, albedo: Vector, exposure: Floats) -> Vector:
    """The model's own colours are lit as MuJoCo lights them. Paint stays close to its colour under any lights."""
    is_plane = item.shape == PLANE
    sunlit = unshadowed(setting.shadows, pixels.point, pixels.normal, not is_plane)
    if is_paint and is_plane:
        return albedo * setting.gain * (_DIMMEST_PAINT + (1 - _DIMMEST_PAINT) * sunlit)

    shininess = _PHONG_EXPONENT * item.shininess if item.specular and not is_paint else 0.0
    mirrored = pixels.ray
    if shininess:
        heading = normalized(pixels.ray)
        mirrored = heading - pixels.normal * (2.0 * dot(heading, pixels.normal))
    diffuse, highlight = illuminate(setting.lights, pixels.point, pixels.normal, mirrored, shininess, sunlit)
    if is_paint:
        return albedo * setting.gain * _paint_share(_brightness(diffuse) * exposure)
    return (albedo * diffuse + highlight * item.specular) * setting.gain + albedo * item.emission


@inlined
def _stored_normal(canvas: Any, row: int, column: int) -> Vector:
    x = load(canvas, (NORMAL_X, row, column))
    y = load(canvas, (NORMAL_Y, row, column))
    return Vec(x, y, load(canvas, (NORMAL_Z, row, column)))


@inlined
def _brightness(light: Vector) -> Floats:
    return (light.x + light.y + light.z) * (1 / 3) + _GLOOM


@inlined
def _paint_share(light: Floats) -> Floats:
    """`light` is relative to the reference. The curve is flat about 1, so most of a part is close to its colour."""
    lack = maximum(1 - light, 0.0)
    excess = minimum(maximum(light - 1, 0.0), 1.0)
    return 1 - (1 - _DIMMEST_PAINT) * lack * lack + (_BRIGHTEST_PAINT - 1) * excess


@inlined
def _reference_light(item: Any, style: Any, placed: Placed, perspective: float, lights: Any) -> Floats:
    """The brightness at which paint shows its very colour: that on the side that the camera sees most of."""
    center = placed.center
    normal = unit(Vec(center.x * perspective, center.y * perspective, center.z)) * -1.0
    if style.upright:
        normal = placed.axes.z
    elif item.shape == BOX:
        size = placed.size
        seen = times(placed.axes, normal) * Vec(size.y * size.z, size.x * size.z, size.x * size.y)
        most = max(abs(seen.x), abs(seen.y), abs(seen.z))
        if abs(seen.x) == most:
            normal = unit(placed.axes.x * seen.x)
        else:
            normal = unit(placed.axes.y * seen.y if abs(seen.y) == most else placed.axes.z * seen.z)
    normals = spread(normal)
    diffuse, _ = illuminate(lights, spread(center), normals, normals, 0.0, floats(1.0))
    return _brightness(diffuse)
