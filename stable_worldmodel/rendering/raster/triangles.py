"""Meshes, drawn in homogeneous coordinates (Olano and Greer, 1997), which need no clipping.

Sixteen triangles are projected at once, one in each lane, and step together through the tiles under them. Where one
may cover a pixel, the lanes become that tile's pixels. Most triangles are a few pixels wide, so the time goes into
branches that the CPU guesses wrong, and this order has the fewest.
"""

from typing import Any, NamedTuple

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
from stable_worldmodel.rendering.raster.placing import Lens, Placed, lens_of, pixel_x, pixel_y, view_x, view_y, widening
from stable_worldmodel.rendering.raster.records import BY_VERTEX, SOFT_MESH, TEXTURE_U, TEXTURE_V, Assets, Meshes
from stable_worldmodel.rendering.raster.solids import claim, is_nearest, update
from stable_worldmodel.rendering.raster.vectors import Matrix, Vec, Vector, combine, cross, dot, matrix, times, vec

_CELL_PIXELS = 3.0
"""A mesh is drawn at the coarsest detail whose cells are at most this wide."""

# The scratch space has a lane for each triangle: its three edges, its corners' depths, and its current tile.
_EDGES = 0
_DEPTHS = 3
_TILE = 4
SCRATCH_SHAPE = (5, 3, COUNT)


class _Span(NamedTuple):
    """Along one axis, the first and the last pixel whose centre each triangle may cover."""

    first: Floats
    last: Floats


@inlined
def meshes_of(item: Any, assets: Assets) -> Meshes:
    return assets.soft_meshes if item.shape == SOFT_MESH else assets.meshes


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
        waiting, edges, across, down = _set_up(a, b, c, lens, width, height)
        if not any_lane(waiting):
            continue
        _keep(scratch, _EDGES, edges.x)
        _keep(scratch, _EDGES + 1, edges.y)
        _keep(scratch, _EDGES + 2, edges.z)
        _keep(scratch, _DEPTHS, Vec(a.z, b.z, c.z))

        first_column = floor(across.first * (1 / TILE))
        column = first_column
        row = floor(down.first * (1 / TILE))
        while any_lane(waiting):
            store(scratch, (_TILE, 0), row)
            store(scratch, (_TILE, 1), column)
            touching = waiting & _may_cover(edges, _within(across, column), _within(down, row), lens)
            while any_lane(touching):
                lane = first_lane(touching)
                touching &= lane_numbers() != lane
                _fill_tile(canvas, owner, lens, scratch[:, :, lane], attributes[block, lane], has_coordinates)
            ends_row = (column + 1) * TILE > across.last
            column = where(ends_row, first_column, column + 1)
            row = where(ends_row, row + 1, row)
            waiting &= row * TILE <= down.last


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
def _span(across: Vector, w: Vector, inverse_w: Vector, in_front: Mask, length: int) -> _Span:
    """`across` holds each corner's pixel times its w."""
    at = across * inverse_w
    first = maximum(-floor(0.499 - minimum(minimum(at.x, at.y), at.z)), 0.0)
    last = minimum(floor(maximum(maximum(at.x, at.y), at.z) - 0.499), length - 1.0)
    # A triangle that reaches behind the camera may cover any pixel, unless it lies wholly to one side.
    beyond = across - w * length
    is_before = maximum(maximum(across.x, across.y), across.z) < 0
    is_beyond = minimum(minimum(beyond.x, beyond.y), beyond.z) > 0
    return _Span(where(in_front, first, 0.0), where(in_front, last, where(is_before | is_beyond, -1.0, length - 1.0)))


@inlined
def _set_up(a: Vector, b: Vector, c: Vector, lens: Lens, width: int, height: int) -> tuple[Mask, Matrix, _Span, _Span]:
    """From corners in view space: which triangles face the camera and may show, their edges, and their pixels."""
    w = Vec(widening(lens, a.z), widening(lens, b.z), widening(lens, c.z))
    inverse_w = Vec(1.0 / w.x, 1.0 / w.y, 1.0 / w.z)
    in_front = minimum(minimum(w.x, w.y), w.z) > 0
    across = _span(Vec(a.x, b.x, c.x) * (1 / lens.pixel_width) + w * lens.center_x, w, inverse_w, in_front, width)
    down = _span(Vec(a.y, b.y, c.y) * (1 / lens.pixel_height) + w * lens.center_y, w, inverse_w, in_front, height)

    first = Vec(a.x, a.y, w.x)
    second = Vec(b.x, b.y, w.y)
    third = Vec(c.x, c.y, w.z)
    edges = Matrix(_edge(second, third), _edge(third, first), _edge(first, second))
    faces_camera = dot(cross(second - first, third - first), first) < 0
    has_pixels = (across.first <= across.last) & (down.first <= down.last)
    return faces_camera & has_pixels & (maximum(maximum(a.z, b.z), c.z) > lens.near), edges, across, down


@inlined
def _within(span: _Span, tile: Floats) -> _Span:
    return _Span(maximum(span.first, tile * TILE), minimum(span.last, tile * TILE + (TILE - 1)))


@inlined
def _may_cover(edges: Matrix, across: _Span, down: _Span, lens: Lens) -> Mask:
    """Whether each edge has a corner of the rectangle on its inner side."""
    x = _Span(view_x(lens, across.first), view_x(lens, across.last))
    y = _Span(view_y(lens, down.first), view_y(lens, down.last))
    return minimum(minimum(_innermost(edges.x, x, y), _innermost(edges.y, x, y)), _innermost(edges.z, x, y)) >= 0


@inlined
def _innermost(edge: Vector, x: _Span, y: _Span) -> Floats:
    return maximum(edge.x * x.first, edge.x * x.last) + maximum(edge.y * y.first, edge.y * y.last) + edge.z


@inlined
def _fill_tile(canvas: Any, owner: int, lens: Lens, triangle: Any, attributes: Any, has_coordinates: bool) -> None:
    row = int(triangle[_TILE, 0])
    column = int(triangle[_TILE, 1])
    weights = times(matrix(triangle), Vec(pixel_x(lens, column), pixel_y(lens, row), floats(1.0)))
    inside = minimum(minimum(weights.x, weights.y), weights.z) >= 0
    weights = weights * (1.0 / (weights.x + weights.y + weights.z))
    depth = dot(weights, vec(triangle[_DEPTHS]))
    hit = inside & is_nearest(canvas, row, column, depth, lens.near)
    claim(canvas, row, column, hit, depth, owner, combine(matrix(attributes), weights))
    if has_coordinates:
        update(canvas, (TEXTURE_U, row, column), hit, dot(weights, vec(attributes[:, 3])))
        update(canvas, (TEXTURE_V, row, column), hit, dot(weights, vec(attributes[:, 4])))
