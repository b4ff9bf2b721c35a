"""What lies behind all items: a plain colour, the model's skybox, or a picture."""

from typing import Any

from stable_worldmodel.rendering.raster.atlas import on_cube, packed, sample, unpacked
from stable_worldmodel.rendering.raster.lanes import any_lane, floats, inlined, ints, load, routine, store
from stable_worldmodel.rendering.raster.placing import lens_of, pixel_x, pixel_y
from stable_worldmodel.rendering.raster.records import COLOR, NONE, OWNER, SKY, Atlas
from stable_worldmodel.rendering.raster.vectors import Vec, combine, matrix, spread, vec


@inlined
def sees_same_sky(camera: Any, other: Any) -> bool:
    """The skybox is infinitely far, so it looks the same from everywhere."""
    return matrix(camera.axes) == matrix(other.axes) and camera.focal[1] == other.focal[1]


@routine
def shade_background(canvas: Any, atmosphere: Any, camera: Any, atlas: Atlas, pictures: Any) -> None:
    """Colour each tile that has a pixel without an owner. `pictures` are laid out like a layer of the canvas."""
    lens = lens_of(camera)
    gain = vec(atmosphere.gain)
    is_dimmed = gain != Vec(1.0, 1.0, 1.0)
    plain = floats(packed(spread(vec(atmosphere.sky_color))))
    skybox = atlas.textures[max(atmosphere.sky_texture, 0)]
    texels = atlas.texels
    axes = matrix(camera.axes)
    zoom = 1 / camera.distance if camera.orthographic else 1.0
    for row in range(canvas.shape[1]):
        for column in range(canvas.shape[2]):
            if not any_lane(load(canvas, (OWNER, row, column)) == NONE):
                continue
            if atmosphere.picture != NONE:
                color = load(pictures, (atmosphere.picture, row, column))
            elif atmosphere.sky_texture != NONE:
                color = load(canvas, (SKY, row, column))
                if any_lane(color == NONE):
                    heading = combine(axes, Vec(pixel_x(lens, column) * zoom, pixel_y(lens, row) * zoom, floats(1.0)))
                    at, scale = on_cube(Vec(heading.x, heading.z, -heading.y))
                    reach = scale * (lens.pixel_height * zoom)
                    color = floats(sample(texels, skybox, at, reach, reach, False))
                    store(canvas, (SKY, row, column), color)
            else:
                store(canvas, (COLOR, row, column), plain)
                continue
            if is_dimmed:
                color = floats(packed(unpacked(ints(color)) * gain))
            store(canvas, (COLOR, row, column), color)
