"""The meshes of a MuJoCo model: its mesh assets and height fields, and the flexes and skins that change shape."""

import mujoco
import numpy as np

from stable_worldmodel.rendering.raster.meshes import Mesh


def asset_mesh(model: mujoco.MjModel, number: int) -> Mesh:
    vertices = model.mesh_vert[model.mesh_vertadr[number] :][: model.mesh_vertnum[number]]
    faces = slice(model.mesh_faceadr[number], model.mesh_faceadr[number] + model.mesh_facenum[number])
    coordinates = None
    if model.mesh_texcoordadr[number] >= 0:
        coordinates = model.mesh_texcoord[model.mesh_texcoordadr[number] + model.mesh_facetexcoord[faces].clip(min=0)]
    return Mesh(vertices, model.mesh_face[faces], coordinates)


def height_field(model: mujoco.MjModel, number: int) -> Mesh:
    """The terrain, with a skirt down to its base."""
    rows = model.hfield_nrow[number]
    columns = model.hfield_ncol[number]
    half_width, half_length, top, base = model.hfield_size[number]
    heights = model.hfield_data[model.hfield_adr[number] :][: rows * columns].reshape(rows, columns)
    x = np.pad(np.linspace(-half_width, half_width, columns), 1, mode="edge")
    y = np.pad(np.linspace(-half_length, half_length, rows), 1, mode="edge")
    z = np.pad(top * heights, 1, constant_values=-base)
    vertices = np.stack([*np.meshgrid(x, y), z], axis=-1).reshape(-1, 3)
    grid = np.arange(z.size).reshape(z.shape)
    lower = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:]], axis=-1)
    upper = np.stack([grid[:-1, :-1], grid[1:, 1:], grid[1:, :-1]], axis=-1)
    bottom = [(grid[0, 0], grid[-1, 0], grid[-1, -1]), (grid[0, 0], grid[-1, -1], grid[0, -1])]
    return Mesh(vertices, np.concatenate([lower.reshape(-1, 3), upper.reshape(-1, 3), bottom]))


class SoftSurfaces:
    """Has MuJoCo's visualizer shape some flexes and skins."""

    def __init__(self, model: mujoco.MjModel, flexes: np.ndarray, skins: np.ndarray) -> None:
        self._model = model
        self._flexes = flexes
        self._skins = skins
        self._scene = mujoco.MjvScene(model, model.nflex + model.nskin)
        self._options = mujoco.MjvOption()
        for groups in (self._options.geomgroup, self._options.sitegroup, self._options.tendongroup):
            groups[:] = 0

    def meshes(self, data: mujoco.MjData) -> list[Mesh]:
        """In world space, the flexes first."""
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self._model, data, self._options, None, mujoco.MjvCamera(), everything, self._scene)
        return [*map(self._flex, self._flexes), *map(self._skin, self._skins)]

    def _flex(self, number: int) -> Mesh:
        scene = self._scene
        faces = slice(scene.flexfaceadr[number], scene.flexfaceadr[number] + scene.flexfaceused[number])
        vertices = scene.flexface.reshape(-1, 3, 3)[faces].reshape(-1, 3).astype(float)
        has_coordinates = self._model.flex_texcoordadr[number] >= 0
        coordinates = scene.flextexcoord.reshape(-1, 3, 2)[faces].copy() if has_coordinates else None
        return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3), coordinates)

    def _skin(self, number: int) -> Mesh:
        model = self._model
        vertices = self._scene.skinvert.reshape(-1, 3)[model.skin_vertadr[number] :][: model.skin_vertnum[number]]
        faces = model.skin_face[model.skin_faceadr[number] :][: model.skin_facenum[number]]
        first_coordinate = model.skin_texcoordadr[number]
        coordinates = model.skin_texcoord[first_coordinate + faces] if first_coordinate >= 0 else None
        return Mesh(vertices.astype(float), faces, coordinates)
