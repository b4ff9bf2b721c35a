"""Meshes at several levels of detail, so that a frame draws about as many triangles as it has pixels to show them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.rendering.raster.lanes import COUNT
from stable_worldmodel.rendering.raster.records import DETAIL, Meshes

_LEVELS = 16
_FINEST_CELL = 1 / 128
"""As a share of the mesh's largest half-size. Each next level's cells are the root of two times as wide."""
_WORTHWHILE = 0.75
"""A level is kept if it has at most this share of the last one's triangles."""
_SIDES = 6
_CREASE = 0.8
"""As in MuJoCo, a corner takes its face's normal where the cosine to the vertex's normal is below this."""


@dataclass(frozen=True)
class Mesh:
    """Triangles that are anticlockwise from outside.

    Attributes:
        vertices: (vertices, 3), in metres.
        faces: (faces, 3), numbers of vertices.
        coordinates: (faces, 3, 2), each corner's place in a texture.
    """

    vertices: np.ndarray
    faces: np.ndarray
    coordinates: np.ndarray | None = None

    @property
    def size(self) -> np.ndarray:
        """The half-sizes of a box about the origin that holds the mesh."""
        size = np.abs(self.vertices).max(axis=0, initial=1e-12)
        return size.clip(min=1e-4 * size.max())


def pack(meshes: Sequence[Mesh], simplify: bool = True) -> Meshes:
    """The meshes as the compiled code reads them."""
    details = np.zeros((len(meshes), _LEVELS + 1), DETAIL)
    corners = [np.empty((0, 3, 3, COUNT), np.float32)]
    attributes = [np.empty((0, COUNT, 3, 5), np.float32)]
    first_block = 0
    for number, mesh in enumerate(meshes):
        size = mesh.size
        coordinates = np.zeros((len(mesh.faces), 3, 2)) if mesh.coordinates is None else mesh.coordinates
        levels = [(0.0, Mesh(mesh.vertices.astype(float), mesh.faces.astype(np.int64), coordinates.astype(float)))]
        if simplify:
            levels += _simplified(levels[0][1])
        density = _texture_density(mesh)
        for level, (cell, version) in enumerate(reversed(levels)):
            blocks = -(-len(version.faces) // COUNT)
            details[number, level] = (cell, first_block, blocks, density)
            first_block += blocks
            corners.append(np.zeros((blocks, 3, 3, COUNT), np.float32))
            attributes.append(np.zeros((blocks, COUNT, 3, 5), np.float32))
            normals = _normals(version.vertices, version.faces)
            _fill_blocks(
                version.vertices, version.faces, *normals, version.coordinates, size, corners[-1], attributes[-1]
            )
    return Meshes(details, np.concatenate(corners), np.concatenate(attributes))


def _texture_density(mesh: Mesh) -> float:
    if mesh.coordinates is None or not len(mesh.faces):
        return 0.0
    sample = slice(None, None, len(mesh.faces) // 256 + 1)
    in_texture = np.linalg.norm(np.diff(mesh.coordinates[sample], axis=1), axis=-1)
    in_space = np.linalg.norm(np.diff(mesh.vertices[mesh.faces[sample]], axis=1), axis=-1)
    return float(in_texture.sum() / (in_space.sum() + 1e-30))


def _simplified(mesh: Mesh) -> list[tuple[float, Mesh]]:
    """Ever coarser versions, with the width of their cells.

    The vertices in one cell of a grid are merged (Rossignac and Borrel, 1993) if they also face the same way. That
    keeps sharp edges, and the sides of a plate or rod that is thinner than a cell.
    """
    versions = []
    size = mesh.size.max()
    # Files often repeat a vertex for each of its faces. The copies must stay together, or the surface would tear.
    places = np.rint((mesh.vertices / size + 1) * 2**19).astype(np.int64) @ (1 << 42, 1 << 21, 1)
    _, first, welded = np.unique(places, return_index=True, return_inverse=True)
    mesh = Mesh(mesh.vertices[first], welded[mesh.faces], mesh.coordinates)
    _, normals = _normals(mesh.vertices, mesh.faces)
    axis = np.abs(normals).argmax(axis=1)
    side = 2 * axis + (normals[np.arange(len(axis)), axis] > 0)
    # An open edge merges only along itself, or a gap would show where one mesh continues another.
    following = np.roll(mesh.faces, 1, axis=1) - np.roll(mesh.faces, -1, axis=1)
    is_on_edge = np.bincount(mesh.faces.ravel(), weights=following.ravel(), minlength=len(side)) != 0
    side[is_on_edge] += _SIDES
    current = mesh
    for level in range(_LEVELS):
        cell = _FINEST_CELL * size * 2 ** (level / 2)
        grid = np.floor((current.vertices + size) / cell).astype(np.int64)
        keys = grid @ (1 << 24, 1 << 14, 1 << 4) + side
        _, first, cluster = np.unique(keys, return_index=True, return_inverse=True)
        if not len(first) or len(first) > _WORTHWHILE * len(keys):
            continue
        current = _merged(current, cluster)
        side = side[first]
        versions.append((cell, current))
    return versions


def _merged(mesh: Mesh, cluster: np.ndarray) -> Mesh:
    """Each cluster of vertices becomes one, and triangles that collapse or coincide are dropped."""
    assert mesh.coordinates is not None
    vertices = _sums(cluster, mesh.vertices) / np.bincount(cluster)[:, None]
    # The mean of a curved patch lies inside it, which would make rods thin. So it moves out to the tangent planes.
    _, normals = _normals(mesh.vertices, mesh.faces)
    heights = np.bincount(cluster, weights=(normals * (mesh.vertices - vertices[cluster])).sum(axis=1))
    outwards = _sums(cluster, normals)
    vertices += outwards * (heights / ((outwards * outwards).sum(axis=1) + 1e-300))[:, None]

    faces = cluster[mesh.faces]
    a, b, c = faces.T
    whole = np.flatnonzero((a != b) & (b != c) & (c != a))
    # The least of the three rotations names a triangle, and tells it from the one that faces the other way.
    count = len(vertices)
    names = np.minimum.reduce([(x * count + y) * count + z for x, y, z in ((a, b, c), (b, c, a), (c, a, b))])
    kept = whole[np.unique(names[whole], return_index=True)[1]]
    return Mesh(vertices, faces[kept], mesh.coordinates[kept])


def _sums(cluster: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(cluster, weights=column) for column in vectors.T])


@kernel
def _normals(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face's normal times its area, and at each vertex the sum of those."""
    of_faces = np.empty((len(faces), 3))
    of_vertices = np.zeros((len(vertices), 3))
    for face in range(len(faces)):
        a = vertices[faces[face, 0]]
        b = vertices[faces[face, 1]]
        c = vertices[faces[face, 2]]
        for axis in range(3):
            i = (axis + 1) % 3
            j = (axis + 2) % 3
            of_faces[face, axis] = (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i])
            for corner in range(3):
                of_vertices[faces[face, corner], axis] += of_faces[face, axis]
    return of_faces, of_vertices


@kernel
def _fill_blocks(
    vertices: np.ndarray,
    faces: np.ndarray,
    face_normals: np.ndarray,
    vertex_normals: np.ndarray,
    coordinates: np.ndarray,
    size: np.ndarray,
    corners: np.ndarray,
    attributes: np.ndarray,
) -> None:
    for face in range(len(faces)):
        block = face // COUNT
        lane = face % COUNT
        flat = face_normals[face]
        flat_length = np.sqrt(flat[0] ** 2 + flat[1] ** 2 + flat[2] ** 2)
        for corner in range(3):
            vertex = faces[face, corner]
            smooth = vertex_normals[vertex]
            smooth_length = np.sqrt(smooth[0] ** 2 + smooth[1] ** 2 + smooth[2] ** 2)
            agreement = flat[0] * smooth[0] + flat[1] * smooth[1] + flat[2] * smooth[2]
            is_smooth = agreement > _CREASE * flat_length * smooth_length
            for axis in range(3):
                normal = smooth[axis] / smooth_length if is_smooth else flat[axis] / flat_length
                corners[block, corner, axis, lane] = vertices[vertex, axis] / size[axis]
                attributes[block, lane, corner, axis] = normal * size[axis]
            attributes[block, lane, corner, 3] = coordinates[face, corner, 0]
            attributes[block, lane, corner, 4] = coordinates[face, corner, 1]
