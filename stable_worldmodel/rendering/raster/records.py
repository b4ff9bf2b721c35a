"""The records that Python hands to the compiled code.

World space is MuJoCo's. A camera's view space has x to the right, y down and z forward. An item's unit space is its
own frame, scaled so that the item reaches from -1 to 1 along each axis.
"""

from typing import NamedTuple

import numpy as np

# Shapes. A sphere is an ellipsoid, and a height field is a mesh. A soft mesh has other vertices in each frame.
PLANE, ELLIPSOID, CAPSULE, CYLINDER, BOX, MESH, SOFT_MESH = range(7)

# How a texture lies on an item: projected along z, onto the nearest face of a box, wrapped around z, as a cube
# map, or by the coordinates that a mesh carries.
ALONG_Z, BY_FACE, AROUND_Z, CUBE_MAP, BY_VERTEX = range(5)

# The layers of a canvas. `OWNER` is the number of the item that a pixel shows, and `COLOR` is 0xBBGGRR.
# `SKY` keeps the tiles of the skybox that earlier frames have looked up.
DEPTH, OWNER, COLOR, NORMAL_X, NORMAL_Y, NORMAL_Z, TEXTURE_U, TEXTURE_V, SKY = range(9)
LAYERS = 9

NONE = -1
"""No item, texture, picture or light."""

ITEM = np.dtype(
    [
        ("position", "f8", 3),
        ("quaternion", "f8", 4),
        ("mapping", "i8"),
        ("size", "f4", 3),  # half-sizes. A capsule's z leaves out its caps, and a plane's 0 means endless
        ("color", "f4", 4),  # with alpha 0, the item is left out
        ("specular", "f4"),
        ("shininess", "f4"),
        ("emission", "f4"),
        ("repeat", "f4", 2),
        ("texture_mean", "f4", 3),
        ("texture", "i2"),
        ("mesh", "i2"),
        ("part", "i2"),  # its place in the frame's styles
        ("shape", "u1"),
        ("uniform", "?"),  # whether `repeat` counts per metre and not per item
        ("casts_shadow", "?"),
    ],
    align=True,
)

STYLE = np.dtype(
    [
        ("paint", "f4", 3),  # if `painted`, the colour that the part has in the frame
        ("ink", "f4", 3),  # the pattern's other colour
        ("pattern", "i4"),
        ("pattern_repeat", "f4"),  # per metre
        ("label", "u1"),  # the value in masks
        ("painted", "?"),
        ("plain", "?"),  # whether the model's own textures give way to their mean colour
        ("upright", "?"),  # whether the paint is true on top, as on a floor, and not where it faces the camera
        ("hidden", "?"),
    ],
    align=True,
)

CAMERA = np.dtype(
    [
        ("position", "f8", 3),
        ("axes", "f8", (3, 3)),  # the rows are right, down and forward
        ("focal", "f8", 2),  # in pixels; for an orthographic camera, pixels per metre
        ("center", "f8", 2),  # the pixel on the optical axis
        ("near", "f8"),
        ("far", "f8"),
        ("distance", "f8"),  # to what it looks at
        ("orthographic", "?"),
    ],
    align=True,
)

LIGHT = np.dtype(
    [
        ("position", "f8", 3),
        ("direction", "f8", 3),
        ("view_position", "f4", 3),  # the same two in view space, which the compiled code fills in
        ("view_direction", "f4", 3),
        ("ambient", "f4", 3),
        ("diffuse", "f4", 3),
        ("specular", "f4", 3),
        ("attenuation", "f4", 3),
        ("cutoff_cosine", "f4"),
        ("exponent", "f4"),
        ("directional", "?"),
        ("casts_shadow", "?"),
    ],
    align=True,
)

ATMOSPHERE = np.dtype(
    [
        ("gain", "f4", 3),  # multiplies all light
        ("sky_color", "f4", 3),
        ("sky_texture", "i4"),  # takes the place of the colour
        ("picture", "i4"),  # takes the place of both
    ],
    align=True,
)

TEXTURE = np.dtype(
    [
        ("start", "i4"),  # in the texels
        ("width_bits", "i4"),  # the sides are powers of two
        ("height_bits", "i4"),
        ("row_stride", "i4"),
        ("face_stride", "i4"),  # the texels between the faces of a cube map; 0 if they are all the same
    ],
    align=True,
)

DETAIL = np.dtype(
    [
        ("cell", "f4"),  # vertices within this many metres of each other were merged; 0 for the mesh as it is
        ("first_block", "i4"),
        ("blocks", "i4"),
        ("texture_density", "f4"),  # texture coordinate per metre
    ],
    align=True,
)


class Meshes(NamedTuple):
    """Triangles in unit space, in blocks of 16.

    Attributes:
        details: (meshes, levels) of `DETAIL`, from the coarsest version of each mesh to the finest.
        corners: (blocks, 3 corners, 3 coordinates, 16).
        attributes: (blocks, 16, 3 corners, 5), the normal and the texture coordinates.
    """

    details: np.ndarray
    corners: np.ndarray
    attributes: np.ndarray


class Atlas(NamedTuple):
    """`textures` are `TEXTURE` records, and `texels` are 0xBBGGRR."""

    textures: np.ndarray
    texels: np.ndarray


class Assets(NamedTuple):
    """What the items, styles and atmospheres of some frames refer to. `pictures` are laid out like a canvas's layer."""

    meshes: Meshes
    soft_meshes: Meshes
    textures: Atlas
    patterns: Atlas
    pictures: np.ndarray
