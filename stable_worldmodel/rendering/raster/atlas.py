"""Textures, stored and looked up so that a distant or slanted one turns smooth and does not shimmer.

Each is a ripmap: the texture halved again and again along each side on its own. Its versions fill a sheet twice
as wide and twice as high, the largest at the top left.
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
    gather,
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
    sheets = [np.zeros(1, np.int32)]
    start = 1
    for texture, faces in zip(textures, images, strict=False):
        most = _MAX_BITS if len(faces) == 1 else _MAX_CUBE_BITS
        height_bits, width_bits = np.ceil(np.log2(faces.shape[1:3])).clip(max=most).astype(int).tolist()
        texture["start"] = start
        texture["width_bits"] = width_bits
        texture["height_bits"] = height_bits
        texture["face_stride"] = 0 if len(faces) == 1 else 4 << (width_bits + height_bits)
        for face in faces:
            image = Image.fromarray(face).convert("RGBX")
            sheet = _ripmap(image.resize((1 << width_bits, 1 << height_bits), Image.Resampling.HAMMING))
            sheets.append(sheet.view(np.int32).ravel())
            start += len(sheets[-1])
    return Atlas(textures, np.concatenate(sheets))


def _ripmap(image: Image.Image) -> np.ndarray:
    width, height = image.size
    sheet = Image.new("RGBX", (2 * width, 2 * height))
    while True:
        sheet.paste(image, (2 * (width - image.width), 0))
        if image.width == 1:
            break
        image = image.reduce((2, 1))
    strip = sheet.crop((0, 0, 2 * width, height))
    while strip.height > 1:
        strip = strip.reduce((1, 2))
        sheet.paste(strip, (0, 2 * (height - strip.height)))
    return np.asarray(sheet)


@inlined
def _neighbours(at: Floats, footprint: Floats, side_bits: int, wraps: bool) -> tuple[Ints, Ints, Ints]:
    """Along one side of the sheet: the two texels about `at`, and the second's weight out of 256."""
    full = 1 << side_bits
    level = (bits(footprint * (_SHARPNESS * full)) >> _FLOAT_EXPONENT_SHIFT) - _FLOAT_EXPONENT_BIAS
    side = ints(full) >> minimum(maximum(level, 0), side_bits)
    length = floats(side)
    position = (at - floor(at)) * length - 0.5 if wraps else clip(at * length - 0.5, 0.0, length - 1)
    fixed = ints((position + length) * 256.0)
    texel = fixed >> 8
    origin = (full - side) << 1
    return origin + (texel & (side - 1)), origin + ((texel + 1) & (side - 1)), fixed & 255


@inlined
def _blend(first: Ints, second: Ints, weight: Ints) -> Ints:
    """Between two colours 0xBBGGRR. Red and blue lie far enough apart to share one multiplication."""
    outer = first & _RED_AND_BLUE
    inner = first & _GREEN
    outer += ((second & _RED_AND_BLUE) - outer) * weight >> 8
    inner += ((second & _GREEN) - inner) * weight >> 8
    return (outer & _RED_AND_BLUE) | (inner & _GREEN)


@inlined
def sample(texels: Any, texture: Any, at: Vector, footprint_u: Floats, footprint_v: Floats, wraps: bool) -> Vector:
    """The colour from 0 to 1 at (u, v, face). A footprint is how much the coordinate changes across a pixel."""
    left, right, rightward = _neighbours(at.x, footprint_u, texture.width_bits, wraps)
    top, bottom, downward = _neighbours(at.y, footprint_v, texture.height_bits, wraps)
    start = at.z * texture.face_stride + texture.start
    upper = start + (top << (texture.width_bits + 1))
    lower = start + (bottom << (texture.width_bits + 1))
    above = _blend(gather(texels, upper + left), gather(texels, upper + right), rightward)
    below = _blend(gather(texels, lower + left), gather(texels, lower + right), rightward)
    color = _blend(above, below, downward)
    return unpacked(color)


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
