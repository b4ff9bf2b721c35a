"""How much light falls on a point: the Phong model, as in MuJoCo's own renderer. All vectors are in view space."""

from typing import Any

from stable_worldmodel.rendering.raster.lanes import Floats, floats, inlined, maximum, sqrt, where
from stable_worldmodel.rendering.raster.vectors import Vec, Vector, dot, spread, vec


@inlined
def _power(cosine: Floats, exponent: float) -> Floats:
    """Close to `cosine ** exponent` wherever that is not near 0."""
    root = maximum(1 - (1 - cosine) * (exponent / 8), 0.0)
    root *= root
    root *= root
    return root * root


@inlined
def illuminate(
    lights: Any, point: Vector, normal: Vector, mirrored: Vector, shininess: float, unshadowed: Floats
) -> tuple[Vector, Vector]:
    """The diffuse light and the highlight. `mirrored` is the reflected ray. A shininess of 0 has no highlight."""
    diffuse = spread(Vec(0.0, 0.0, 0.0))
    highlight = diffuse
    for number in range(len(lights)):
        light = lights[number]
        strength = unshadowed if light.casts_shadow else floats(1.0)
        towards = spread(vec(light.view_direction) * -1.0)
        if not light.directional:
            offset = vec(light.view_position) - point
            distance = sqrt(dot(offset, offset))
            axis = towards
            towards = offset * (1.0 / distance)
            cosine = dot(towards, axis)
            strength *= where(cosine >= light.cutoff_cosine, _power(cosine, light.exponent), 0.0)
            constant, linear, quadratic = vec(light.attenuation)
            if constant != 1 or linear or quadratic:
                strength /= constant + distance * (linear + distance * quadratic)
        facing = maximum(dot(normal, towards), 0.0)
        diffuse = diffuse + (vec(light.diffuse) * facing + vec(light.ambient)) * strength
        if shininess:
            glint = where(facing > 0, _power(dot(mirrored, towards), shininess), 0.0)
            highlight = highlight + vec(light.specular) * (glint * strength)
    return diffuse, highlight
