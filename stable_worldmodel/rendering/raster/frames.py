"""The steps of a frame: find the item at each pixel, map the shadows, shade, and lay translucent items on top."""

import math
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.rendering.raster.lanes import TILE, inlined, ints, load, routine, store, store_pixels
from stable_worldmodel.rendering.raster.placing import Placed, Tiles, is_empty, place
from stable_worldmodel.rendering.raster.records import (
    COLOR,
    DEPTH,
    MESH,
    NONE,
    OWNER,
    PLANE,
    SKY,
    Assets,
)
from stable_worldmodel.rendering.raster.shading import Setting, opacity_of, shade
from stable_worldmodel.rendering.raster.shadows import aim, shadows_of
from stable_worldmodel.rendering.raster.sky import sees_same_sky, shade_background
from stable_worldmodel.rendering.raster.solids import draw_plane, draw_solid
from stable_worldmodel.rendering.raster.triangles import draw_mesh, meshes_of
from stable_worldmodel.rendering.raster.vectors import matrix, put, times, vec

_LEAST_CASTING_OPACITY = 0.5


class Frames(NamedTuple):
    """What differs between frames, as records. Each array's first axis runs over the frames."""

    items: np.ndarray
    styles: np.ndarray
    lights: np.ndarray
    cameras: np.ndarray
    atmospheres: np.ndarray


class Workspace(NamedTuple):
    """One thread's memory.

    Attributes:
        canvas: (layers, rows, columns, 16), where rows and columns count tiles.
        shadow_map: a canvas with depth alone, all infinite between frames.
        light_camera: one `CAMERA` record.
        distances: for each translucent item that is still to be drawn, its depth.
    """

    canvas: np.ndarray
    shadow_map: np.ndarray
    light_camera: np.ndarray
    triangles: np.ndarray
    distances: np.ndarray


@inlined
def _clear(canvas: Any, layer: int, tiles: Tiles, value: float) -> None:
    for row in range(tiles.top, tiles.bottom):
        for column in range(tiles.left, tiles.right):
            store(canvas, (layer, row, column), value)


@routine
def _cover(canvas: Any, owner: int, item: Any, placed: Placed, camera: Any, assets: Assets, triangles: Any) -> None:
    """Give the item each pixel in which it is the nearest so far."""
    if item.shape == PLANE:
        draw_plane(canvas, owner, item, placed, camera)
    elif item.shape >= MESH:
        draw_mesh(canvas, owner, item, placed, camera, meshes_of(item, assets), triangles)
    else:
        draw_solid(canvas, owner, item, placed, camera)


@inlined
def _map_shadows(items: Any, styles: Any, lights: Any, camera: Any, assets: Assets, workspace: Workspace) -> Tiles:
    """Returns the tiles of the shadow map that were drawn on."""
    side = workspace.shadow_map.shape[1]
    light_camera = workspace.light_camera[0]
    used = Tiles(side, 0, side, 0)
    for number in range(len(lights)):
        if not (lights[number].casts_shadow and aim(light_camera, lights[number], camera, TILE * side)):
            continue
        for owner in range(len(items)):
            item = items[owner]
            if not item.casts_shadow or item.color[3] < _LEAST_CASTING_OPACITY or styles[item.part].hidden:
                continue
            placed = place(item, light_camera, side, side)
            if not is_empty(placed.tiles):
                _cover(workspace.shadow_map, owner, item, placed, light_camera, assets, workspace.triangles)
                left, right, top, bottom = placed.tiles
                used = Tiles(min(used.left, left), max(used.right, right), min(used.top, top), max(used.bottom, bottom))
    return used


@inlined
def _take_farthest(distances: Any) -> int:
    farthest = NONE
    for owner in range(len(distances)):
        if distances[owner] > (-math.inf if farthest == NONE else distances[farthest]):
            farthest = owner
    if farthest != NONE:
        distances[farthest] = -math.inf
    return farthest


@routine
def _draw_frame(frames: Frames, number: int, assets: Assets, workspace: Workspace, with_colors: bool) -> None:
    items = frames.items[number]
    styles = frames.styles[number]
    lights = frames.lights[number]
    camera = frames.cameras[number]
    atmosphere = frames.atmospheres[number]
    canvas = workspace.canvas
    distances = workspace.distances[: len(items)]
    rows = canvas.shape[1]
    columns = canvas.shape[2]

    _clear(canvas, DEPTH, Tiles(0, columns, 0, rows), camera.far)
    _clear(canvas, OWNER, Tiles(0, columns, 0, rows), NONE)
    for owner in range(len(items)):
        item = items[owner]
        distances[owner] = -math.inf
        if item.color[3] > 0 and not styles[item.part].hidden:
            placed = place(item, camera, rows, columns)
            if is_empty(placed.tiles):
                continue
            if with_colors and opacity_of(item, placed, camera) < 1:
                distances[owner] = placed.center.z
            else:
                _cover(canvas, owner, item, placed, camera, assets, workspace.triangles)
    if not with_colors:
        return

    to_view = matrix(camera.axes)
    for light in lights:
        put(light.view_position, times(to_view, vec(light.position) - vec(camera.position)))
        put(light.view_direction, times(to_view, vec(light.direction)))
    shadowed = _map_shadows(items, styles, lights, camera, assets, workspace)
    shadows = shadows_of(workspace.light_camera[0], camera, shadowed, workspace.shadow_map)
    if number == 0 or not sees_same_sky(camera, frames.cameras[number - 1]):
        _clear(canvas, SKY, Tiles(0, columns, 0, rows), NONE)
    shade_background(canvas, atmosphere, camera, assets.textures, assets.pictures)

    setting = Setting(canvas, camera, lights, vec(atmosphere.gain), shadows)
    for owner in range(len(items)):
        item = items[owner]
        if item.color[3] > 0 and not styles[item.part].hidden and distances[owner] == -math.inf:
            placed = place(item, camera, rows, columns)
            if not is_empty(placed.tiles):
                shade(setting, assets, owner, item, styles[item.part], placed)

    owner = _take_farthest(distances)
    while owner != NONE:
        item = items[owner]
        placed = place(item, camera, rows, columns)
        _cover(canvas, owner, item, placed, camera, assets, workspace.triangles)
        shade(setting, assets, owner, item, styles[item.part], placed)
        owner = _take_farthest(distances)
    _clear(workspace.shadow_map, DEPTH, shadowed, math.inf)


def _compiled(sources: int) -> Any:
    """Numba keeps compiled code until this one file changes, or what a function closes over, such as `sources`."""

    @kernel
    def draw(frames: Frames, assets: Assets, workspace: Workspace, pixels: np.ndarray, layers: np.ndarray) -> int:
        """Fill `pixels`, (frames, height, width, 3), unless it is empty; else `layers`, with each depth and owner."""
        canvas = workspace.canvas
        for number in range(len(frames.items)):
            _draw_frame(frames, number, assets, workspace, len(pixels) > 0)
            for row in range(canvas.shape[1]):
                for column in range(canvas.shape[2]):
                    if len(pixels):
                        colors = ints(load(canvas, (COLOR, row, column)))
                        store_pixels(pixels[number], (TILE * row, TILE * column), colors)
                    else:
                        store(layers, (number, DEPTH, row, column), load(canvas, (DEPTH, row, column)))
                        store(layers, (number, OWNER, row, column), load(canvas, (OWNER, row, column)))
        return sources

    return draw


draw = _compiled(zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))))
