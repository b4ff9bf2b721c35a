"""Meshes, drawn in homogeneous coordinates (Olano and Greer, 1997), which need no clipping.

Sixteen triangles are projected and culled at once. Each one that is left is then tested against whole tiles.
"""

from typing import Any

from stable_worldmodel.rendering.raster.lanes import (
    COUNT,
    TILE,
    Floats,
    Mask,
    any_lane,
    first_lane,
    floats,
    floor,
    inlined,
    lane_numbers,
    load,
    maximum,
    minimum,
    routine,
    store,
    where,
)
from stable_worldmodel.rendering.raster.placing import Lens, Placed, lens_of, pixel_x, pixel_y, widening
from stable_worldmodel.rendering.raster.records import BY_VERTEX, TEXTURE_U, TEXTURE_V, Meshes
from stable_worldmodel.rendering.raster.solids import claim, is_nearest, update
from stable_worldmodel.rendering.raster.vectors import Matrix, Vec, Vector, combine, cross, dot, matrix, times, vec

_CELL_PIXELS = 3.0
"""A mesh is drawn at the coarsest detail whose cells are at most this wide."""

# The scratch space has a lane for each triangle: three edges, the corners' depths, and the first and last pixels.
_EDGES = 0
_DEPTHS = 3
_FIRST = 4
_LAST = 5
SCRATCH_SHAPE = (6, 3, COUNT)


@routine
def draw_mesh(canvas: Any, owner: int, item: Any, placed: Placed, camera: Any, meshes: Meshes, scratch: Any) -> None:
    lens = lens_of(camera)
    size = placed.size
    from_unit = Matrix(placed.axes.x * size.x, placed.axes.y * size.y, placed.axes.z * size.z)
    nearest = placed.center.z - abs(from_unit.x.z) - abs(from_unit.y.z) - abs(from_unit.z.z)
    widest_cell = _CELL_PIXELS * lens.pixel_height * widening(lens, max(nearest, 0.0))
    has_coordinates = item.mapping == BY_VERTEX and len(canvas) > 1
    if has_coordinates:
        widest_cell /= 2
    level = 0
    while meshes.details[item.mesh, level].cell > widest_cell:
        level += 1
    detail = meshes.details[item.mesh, level]

    corners = meshes.corners
    attributes = meshes.attributes
    width = TILE * canvas.shape[2]
    height = TILE * canvas.shape[1]
    for block in range(detail.first_block, detail.first_block + detail.blocks):
        a = combine(from_unit, _corner(corners, block, 0)) + placed.center
        b = combine(from_unit, _corner(corners, block, 1)) + placed.center
        c = combine(from_unit, _corner(corners, block, 2)) + placed.center
        waiting = _set_up(a, b, c, lens, width, height, scratch)
        while any_lane(waiting):
            lane = first_lane(waiting)
            waiting &= lane_numbers() != lane
            _fill(canvas, owner, lens, scratch[:, :, lane], attributes[block, lane], has_coordinates)


@inlined
def _corner(corners: Any, block: int, corner: int) -> Vector:
    return Vec(load(corners, (block, corner, 0)), load(corners, (block, corner, 1)), load(corners, (block, corner, 2)))


@inlined
def _keep(scratch: Any, slot: int, vector: Vector) -> None:
    store(scratch, (slot, 0), vector.x)
    store(scratch, (slot, 1), vector.y)
    store(scratch, (slot, 2), vector.z)


@inlined
def _edge(start: Vector, end: Vector) -> Vector:
    """Positive at the pixels on the inner side. The neighbour across gets exactly the negative, so no gap opens."""
    return cross(end - start, end + start)


@inlined
def _span(across: Vector, w: Vector, inverse_w: Vector, in_front: Mask, length: int) -> tuple[Floats, Floats]:
    """The first and last pixel along one axis whose centre the triangles may cover. `across` is pixels times w."""
    at = across * inverse_w
    first = maximum(-floor(0.499 - minimum(minimum(at.x, at.y), at.z)), 0.0)
    last = minimum(floor(maximum(maximum(at.x, at.y), at.z) - 0.499), length - 1.0)
    # A triangle that reaches behind the camera may cover any pixel, unless it lies wholly to one side.
    beyond = across - w * length
    is_before = maximum(maximum(across.x, across.y), across.z) < 0
    is_beyond = minimum(minimum(beyond.x, beyond.y), beyond.z) > 0
    return where(in_front, first, 0.0), where(in_front, last, where(is_before | is_beyond, -1.0, length - 1.0))


@inlined
def _set_up(a: Vector, b: Vector, c: Vector, lens: Lens, width: int, height: int, scratch: Any) -> Mask:
    """Fill the scratch space from view-space corners; returns which triangles face the camera and may show."""
    depths = Vec(a.z, b.z, c.z)
    w = Vec(widening(lens, a.z), widening(lens, b.z), widening(lens, c.z))
    inverse_w = Vec(1.0 / w.x, 1.0 / w.y, 1.0 / w.z)
    in_front = minimum(minimum(w.x, w.y), w.z) > 0
    across = Vec(a.x, b.x, c.x) * (1 / lens.pixel_width) + w * lens.center_x
    down = Vec(a.y, b.y, c.y) * (1 / lens.pixel_height) + w * lens.center_y
    left, right = _span(across, w, inverse_w, in_front, width)
    top, bottom = _span(down, w, inverse_w, in_front, height)

    first = Vec(a.x, a.y, w.x)
    second = Vec(b.x, b.y, w.y)
    third = Vec(c.x, c.y, w.z)
    _keep(scratch, _EDGES, _edge(second, third))
    _keep(scratch, _EDGES + 1, _edge(third, first))
    _keep(scratch, _EDGES + 2, _edge(first, second))
    _keep(scratch, _DEPTHS, depths)
    _keep(scratch, _FIRST, Vec(left, top, top))
    _keep(scratch, _LAST, Vec(right, bottom, bottom))
    faces_camera = dot(cross(second - first, third - first), first) < 0
    return faces_camera & (left <= right) & (top <= bottom) & (maximum(maximum(a.z, b.z), c.z) > lens.near)


@inlined
def _fill(canvas: Any, owner: int, lens: Lens, triangle: Any, attributes: Any, has_coordinates: bool) -> None:
    edges = matrix(triangle)
    for row in range(int(triangle[_FIRST, 1]) // TILE, int(triangle[_LAST, 1]) // TILE + 1):
        y = pixel_y(lens, row)
        for column in range(int(triangle[_FIRST, 0]) // TILE, int(triangle[_LAST, 0]) // TILE + 1):
            weights = times(edges, Vec(pixel_x(lens, column), y, floats(1.0)))
            inside = minimum(minimum(weights.x, weights.y), weights.z) >= 0
            if not any_lane(inside):
                continue
            weights = weights * (1.0 / (weights.x + weights.y + weights.z))
            depth = dot(weights, vec(triangle[_DEPTHS]))
            hit = inside & is_nearest(canvas, row, column, depth, lens.near)
            claim(canvas, row, column, hit, depth, owner, combine(matrix(attributes), weights))
            if has_coordinates:
                update(canvas, (TEXTURE_U, row, column), hit, dot(weights, vec(attributes[:, 3])))
                update(canvas, (TEXTURE_V, row, column), hit, dot(weights, vec(attributes[:, 4])))
