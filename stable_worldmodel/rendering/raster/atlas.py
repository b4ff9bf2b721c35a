"""Textures, stored and looked up so that a distant or slanted one turns smooth and does not shimmer.

Each is a ripmap: the texture halved again and again along each side on its own. Its versions fill a sheet about
twice as wide and twice as high, the largest at the top left. Each is followed by its first column and its first row
again, so that a texel's neighbours always lie next to it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from stable_worldmodel.rendering.raster.lanes import (
    Floats,
    Ints,
    bits,
    floats,
    floor,
    gather_pairs,
    inlined,
    ints,
    maximum,
    minimum,
    where,
)
from stable_worldmodel.rendering.raster.records import TEXTURE, Atlas
from stable_worldmodel.rendering.raster.vectors import Vec, Vector, clip

_MAX_BITS = 9
_MAX_CUBE_BITS = 8
_SHARPNESS = 1.6
"""A version is chosen whose texels are from half this many to this many pixels wide."""
_FLOAT_EXPONENT_SHIFT = 23
_FLOAT_EXPONENT_BIAS = 127
_RED_AND_BLUE = 0xFF00FF
_GREEN = 0x00FF00


def pack(images: Sequence[np.ndarray]) -> Atlas:
    """Each image is (faces, height, width, 3) uint8, with one face or with the six of a cube map."""
    textures = np.zeros(max(len(images), 1), TEXTURE)
    sheets = [np.zeros(2, np.int32)]
    start = len(sheets[0])
    for texture, faces in zip(textures, images, strict=False):
        most = _MAX_BITS if len(faces) == 1 else _MAX_CUBE_BITS
        height_bits, width_bits = np.ceil(np.log2(faces.shape[1:3])).clip(max=most).astype(int).tolist()
        size = (1 << width_bits, 1 << height_bits)
        own = np.array([_ripmap(Image.fromarray(face).resize(size, Image.Resampling.HAMMING)) for face in faces])
        texture["start"] = start
        texture["width_bits"] = width_bits
        texture["height_bits"] = height_bits
        texture["row_stride"] = own.shape[2]
        texture["face_stride"] = 0 if len(faces) == 1 else own[0].size
        sheets.append(own.ravel())
        start += own.size
    return Atlas(textures, np.concatenate(sheets))


def _ripmap(image: Image.Image) -> np.ndarray:
    """The sheet, as int32."""
    strip = Image.fromarray(_stacked_halvings(image.transpose(Image.Transpose.TRANSPOSE)).swapaxes(0, 1))
    return np.asarray(Image.fromarray(_stacked_halvings(strip)).convert("RGBX")).view(np.int32)[..., 0]


def _stacked_halvings(image: Image.Image) -> np.ndarray:
    """Ever lower versions of an image, one above the other."""
    versions = [image]
    while versions[-1].height > 1:
        versions.append(versions[-1].reduce((1, 2)))
    return np.concatenate([rows for version in map(np.asarray, versions) for rows in (version, version[:1])])


@inlined
def _locate(at: Floats, footprint: Floats, side_bits: int, wraps: bool) -> tuple[Ints, Ints]:
    """Along one side of the sheet: the texel before `at`, and the next one's weight out of 256."""
    full = 1 << side_bits
    level = (bits(footprint * (_SHARPNESS * full)) >> _FLOAT_EXPONENT_SHIFT) - _FLOAT_EXPONENT_BIAS
    level = minimum(maximum(level, 0), side_bits)
    side = ints(full) >> level
    length = floats(side)
    position = (at - floor(at)) * length - 0.5 if wraps else clip(at * length - 0.5, 0.0, length - 1)
    fixed = ints((position + length) * 256.0)
    return ((full - side) << 1) + level + (fixed >> 8 & (side - 1)), fixed & 255


@inlined
def _blend(first: Ints, second: Ints, weight: Ints) -> Ints:
    """Between two colours 0xBBGGRR. Red and blue lie far enough apart to share one multiplication."""
    outer = first & _RED_AND_BLUE
    inner = first & _GREEN
    outer += ((second & _RED_AND_BLUE) - outer) * weight >> 8
    inner += ((second & _GREEN) - inner) * weight >> 8
    return (outer & _RED_AND_BLUE) | (inner & _GREEN)


@inlined
def sample(texels: Any, texture: Any, at: Vector, footprint_u: Floats, footprint_v: Floats, wraps: bool) -> Ints:
    """The colour 0xBBGGRR at (u, v, face). A footprint is how much the coordinate changes across a pixel."""
    column, rightward = _locate(at.x, footprint_u, texture.width_bits, wraps)
    row, downward = _locate(at.y, footprint_v, texture.height_bits, wraps)
    corner = at.z * texture.face_stride + texture.start + row * texture.row_stride + column
    left, right = gather_pairs(texels, corner)
    above = _blend(left, right, rightward)
    left, right = gather_pairs(texels, corner + texture.row_stride)
    below = _blend(left, right, rightward)
    return _blend(above, below, downward)


@inlined
def unpacked(color: Ints) -> Vector:
    return Vec(floats(color & 255), floats(color >> 8 & 255), floats(color >> 16)) * (1 / 255)


@inlined
def packed(color: Vector) -> Ints:
    """0xBBGGRR from channels that are clipped to 0 to 1."""
    red = ints(clip(color.x, 0.0, 1.0) * 255.0 + 0.5)
    green = ints(clip(color.y, 0.0, 1.0) * 255.0 + 0.5)
    blue = ints(clip(color.z, 0.0, 1.0) * 255.0 + 0.5)
    return red | green << 8 | blue << 16


@inlined
def on_cube(direction: Vector) -> tuple[Vector, Floats]:
    """The (u, v, face) that a direction points at, by OpenGL's convention, and how fast u and v change with it."""
    x, y, z = direction
    on_x = (abs(x) >= abs(y)) & (abs(x) >= abs(z))
    on_y = ~on_x & (abs(y) >= abs(z))
    major = where(on_x, x, where(on_y, y, z))
    inverse = 0.5 / major
    scale = abs(inverse)
    u = where(on_x, -z * inverse, x * where(on_y, scale, inverse))
    v = where(on_y, z * inverse, -y * scale)
    face = where(on_x, ints(0), where(on_y, ints(2), 4)) + where(major < 0, ints(1), 0)
    return Vec(u + 0.5, v + 0.5, face), scale
