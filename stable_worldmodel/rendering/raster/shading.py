"""The colour of each pixel, once it is known which item the pixel shows."""

from typing import Any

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
from stable_worldmodel.rendering.raster.placing import Placed, faces_camera, lens_of, pixel_x, pixel_y, widening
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
    Atlas,
)
from stable_worldmodel.rendering.raster.shadows import Shadows, unshadowed
from stable_worldmodel.rendering.raster.solids import update
from stable_worldmodel.rendering.raster.texturing import carried_coordinates, coordinates, footprint, mapping_of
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


@routine
def shade(
    canvas: Any,
    owner: int,
    item: Any,
    style: Any,
    placed: Placed,
    opacity: float,
    texture_density: float,
    camera: Any,
    lights: Any,
    gain: Vector,
    shadows: Shadows,
    shadow_map: Any,
    atlas: Atlas,
) -> None:
    """Colour the pixels that an item owns. `atlas` holds the style's pattern, or else the item's texture."""
    lens = lens_of(camera)
    is_plane = item.shape == PLANE
    has_pattern = style.pattern != NONE
    has_texture = item.texture != NONE and not (style.plain or style.painted or has_pattern)
    texture = atlas.textures[style.pattern if has_pattern else max(item.texture, 0)]
    texels = atlas.texels
    mapping = mapping_of(item, style, placed, texture_density)
    color = vec(style.paint) if style.painted else vec(item.color)
    if item.texture != NONE and not (has_texture or style.painted):
        color = color * vec(item.texture_mean)
    shininess = _PHONG_EXPONENT * item.shininess if item.specular and not style.painted else 0.0
    plane_normal = placed.axes.z * (1.0 if faces_camera(placed, camera) else -1.0)
    has_shadows = shadows.tiles.left < shadows.tiles.right
    # MuJoCo clips light before it applies a texture, but adds a light with shadows in a pass of its own.
    ceiling = 1.0
    for number in range(len(lights)):
        if lights[number].casts_shadow:
            ceiling += 1
    exposure = floats(1.0)
    if style.painted and not is_plane:
        exposure = 1.0 / _reference_light(item, style, placed, lens.perspective, lights)

    for row in range(placed.tiles.top, placed.tiles.bottom):
        y = pixel_y(lens, row)
        for column in range(placed.tiles.left, placed.tiles.right):
            owned = load(canvas, (OWNER, row, column)) == owner
            if not any_lane(owned):
                continue
            x = pixel_x(lens, column)
            depth = load(canvas, (DEPTH, row, column))
            w = widening(lens, depth)
            point = Vec(x * w, y * w, depth)
            ray = Vec(x * lens.perspective, y * lens.perspective, floats(1.0))
            normal = spread(plane_normal)
            if not is_plane:
                normal = normalized(combine(placed.to_unit, _stored_normal(canvas, row, column)))

            texel = spread(Vec(1.0, 1.0, 1.0))
            if has_pattern or has_texture:
                if mapping.kind == BY_VERTEX:
                    at, du, dv = carried_coordinates(canvas, row, column, w * (lens.pixel_height * mapping.density))
                else:
                    inside = times(mapping.to_texture, point - placed.center)
                    reach = footprint(mapping, lens, ray, w, normal)
                    at, du, dv = coordinates(mapping, item.shape, inside, times(placed.axes, normal), reach)
                texel = unpacked(sample(texels, texture, at, du, dv, mapping.kind != CUBE_MAP))
            albedo = (vec(style.ink) - color) * texel + color if has_pattern else spread(color)

            sunlit = floats(1.0)
            if has_shadows:
                sunlit = unshadowed(shadows, shadow_map, point, normal, not is_plane)
            if style.painted and is_plane:
                shaded = albedo * gain * (_DIMMEST_PAINT + (1 - _DIMMEST_PAINT) * sunlit)
            else:
                mirrored = ray
                if shininess:
                    heading = normalized(ray)
                    mirrored = heading - normal * (2.0 * dot(heading, normal))
                diffuse, highlight = illuminate(lights, point, normal, mirrored, shininess, sunlit)
                if style.painted:
                    shaded = albedo * gain * _paint_share(_brightness(diffuse) * exposure)
                else:
                    shaded = (albedo * diffuse + highlight * item.specular) * gain + albedo * item.emission

            if has_texture:
                shaded = Vec(minimum(shaded.x, ceiling), minimum(shaded.y, ceiling), minimum(shaded.z, ceiling)) * texel
            if opacity < 1:
                behind = unpacked(ints(load(canvas, (COLOR, row, column))))
                shaded = behind + (shaded - behind) * opacity
            update(canvas, (COLOR, row, column), owned, floats(packed(shaded)))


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
