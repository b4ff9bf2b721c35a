"""Everything that a stage shows, as one list of items: geoms, soft surfaces, cords and distractors."""

from collections.abc import Mapping
from dataclasses import replace

import mujoco
import numpy as np
from mujoco import mjtGeom

from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.scenes import Distractors, Scenes
from stable_worldmodel.rendering.mujoco.stage import Stage
from stable_worldmodel.rendering.raster import atlas, meshes, records, surfaces
from stable_worldmodel.rendering.raster.cords import Cords
from stable_worldmodel.rendering.raster.records import ITEM, NONE, Meshes

_SHAPES = {
    int(mjtGeom.mjGEOM_PLANE): records.PLANE,
    int(mjtGeom.mjGEOM_SPHERE): records.ELLIPSOID,
    int(mjtGeom.mjGEOM_ELLIPSOID): records.ELLIPSOID,
    int(mjtGeom.mjGEOM_CAPSULE): records.CAPSULE,
    int(mjtGeom.mjGEOM_CYLINDER): records.CYLINDER,
    int(mjtGeom.mjGEOM_BOX): records.BOX,
}
_SIZE_ENTRIES = {
    int(mjtGeom.mjGEOM_SPHERE): (0, 0, 0),
    int(mjtGeom.mjGEOM_CAPSULE): (0, 0, 1),
    int(mjtGeom.mjGEOM_CYLINDER): (0, 0, 1),
}
"""Which entries of a geom's size are its half-sizes, where they are not the three in order."""
_MAPPINGS = {
    records.BOX: records.BY_FACE,
    records.ELLIPSOID: records.AROUND_Z,
    records.CAPSULE: records.AROUND_Z,
    records.CYLINDER: records.AROUND_Z,
}
_DEFAULT_SPECULAR = 0.5
_DEFAULT_SHININESS = 0.5

# Balls, cubes and cans for training; held out, upright capsules and flat pebbles.
_DISTRACTOR_SHAPES = np.array([records.ELLIPSOID, records.BOX, records.CYLINDER, records.CAPSULE, records.ELLIPSOID])
_DISTRACTOR_SIZES = np.array([(1, 1, 1), (0.8, 0.8, 0.8), (0.75, 0.75, 1), (0.5, 0.5, 0.9), (1.4, 0.7, 0.45)])


class Items:
    """Attributes:
    meshes, textures: those that the items refer to.
    sky_texture: the sky's place among the textures.
    is_soft: whether each frame has meshes of its own.
    bodies: the body that each item is fixed to; the world for soft surfaces and cords.
    is_surface: which items are soft surfaces.
    parts: the number of each item's part, from 1; 0 for none.
    """

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._model = model = stage.model
        self._textures: dict[int, int] = {}
        self._meshes: dict[tuple[object, int], meshes.Mesh] = {}

        self._geoms = np.flatnonzero(model.geom_group < materials.VISIBLE_GROUPS)
        entries = [_SIZE_ENTRIES.get(kind, (0, 1, 2)) for kind in model.geom_type[self._geoms]]
        self._size_entries = np.array(entries, int).reshape(-1, 3)
        geoms = self._geom_items()
        self._is_solid = geoms["shape"] < records.MESH

        flexes = np.flatnonzero(materials.is_visible(model, "flex") & (model.flex_dim > 1))
        skins = np.flatnonzero(materials.is_visible(model, "skin"))
        soft = np.concatenate([self._soft_items("flex", flexes), self._soft_items("skin", skins)])
        soft["mesh"] = np.arange(len(soft))
        self._soft = slice(len(geoms), len(geoms) + len(soft))
        self.is_soft = len(soft) > 0
        self._soft_surfaces = surfaces.SoftSurfaces(model, flexes, skins) if self.is_soft else None

        self._cords = Cords(model)
        tendons = self._dressed("tendon", self._cords.tendons)
        cords = np.concatenate([tendons, self._dressed("flex", self._cords.flexes)])
        cords["shape"] = records.CAPSULE
        self._template = np.concatenate([geoms, soft, cords], dtype=ITEM)
        self.bodies = np.pad(model.geom_bodyid[self._geoms], (0, len(soft) + len(cords)))
        self.is_surface = self._template["shape"] == records.SOFT_MESH
        self.parts = self._template["part"]

        self.sky_texture = self._texture(materials.sky_texture(model))
        self.textures = atlas.pack([_shown_texture(model, number) for number in self._textures])
        self.meshes = meshes.pack(list(self._meshes.values()))

    def of(self, scenes: Scenes) -> np.ndarray:
        """(frames, items) records. Soft surfaces still lack their place, which `soft_meshes` gives them."""
        extra = 0 if scenes.distractors is None else scenes.distractors.radii.shape[1]
        known = len(self._template)
        items = np.empty((len(scenes), known + extra), ITEM)
        _as_bytes(items)[:, : self._template.nbytes] = _as_bytes(self._template)
        geoms = items[:, : len(self._geoms)]
        geoms["position"] = scenes.poses.geom_xpos.take(self._geoms, axis=1)
        geoms["quaternion"] = scenes.poses.geom_xquat.take(self._geoms, axis=1)
        self._edit(geoms, scenes.fields)
        if len(self._cords):
            self._cords.lay(items[:, self._soft.stop : known], scenes.poses)
        if scenes.distractors is not None:
            self._add_distractors(items[:, known:], scenes.distractors)
        return items

    def soft_meshes(self, scenes: Scenes, row: int, items: np.ndarray) -> Meshes:
        """One frame's flexes and skins. Also places them among that frame's `items`."""
        assert self._soft_surfaces is not None
        with self._stage.poser.posed(scenes.fields, row) as data:
            shaped = self._soft_surfaces.meshes(data)
        centred = []
        for item, mesh in zip(items[self._soft], shaped, strict=True):
            item["position"] = mesh.vertices[:: len(mesh.vertices) // 64 + 1].mean(axis=0)
            centred.append(replace(mesh, vertices=mesh.vertices - item["position"]))
            item["size"] = centred[-1].size
        return meshes.pack(centred, simplify=False)

    def _edit(self, geoms: np.ndarray, fields: Mapping[str, np.ndarray]) -> None:
        model = self._model
        if "geom_size" in fields:
            sizes = fields["geom_size"][:, self._geoms[:, None], self._size_entries]
            np.copyto(geoms["size"], sizes, where=self._is_solid[:, None], casting="same_kind")
        if "geom_rgba" in fields or "mat_rgba" in fields:
            own = fields.get("geom_rgba", model.geom_rgba)[..., self._geoms, :]
            inherited = fields.get("mat_rgba", model.mat_rgba)
            geoms["color"] = materials.inherited_colors(own, model.geom_matid[self._geoms], inherited)

    def _add_distractors(self, items: np.ndarray, distractors: Distractors) -> None:
        items[:] = np.zeros((), ITEM)
        items["position"] = distractors.positions
        items["quaternion"] = (np.cos(0.3), 0, 0, np.sin(0.3))
        items["size"] = distractors.radii[..., None] * _DISTRACTOR_SIZES[distractors.shape, None]
        items["shape"] = _DISTRACTOR_SHAPES[distractors.shape, None]
        items["color"] = (distractors.radii > 0)[..., None]
        items["texture"] = NONE
        items["part"] = len(self._stage.parts) + 1
        items["casts_shadow"] = True

    def _geom_items(self) -> np.ndarray:
        model = self._model
        items = self._dressed("geom", self._geoms)
        items["size"] = self._stage.field({}, "geom_size", count=1)[0, self._geoms[:, None], self._size_entries]
        for item, geom in zip(items, self._geoms, strict=True):
            kind = model.geom_type[geom]
            item["shape"] = _SHAPES.get(kind, records.MESH)
            item["casts_shadow"] = model.geom_castshadow[geom] and item["shape"] != records.PLANE
            has_coordinates = False
            if item["shape"] == records.MESH:
                read = surfaces.height_field if kind == int(mjtGeom.mjGEOM_HFIELD) else surfaces.asset_mesh
                key = (read, model.geom_dataid[geom])
                if key not in self._meshes:
                    self._meshes[key] = read(model, model.geom_dataid[geom])
                item["mesh"] = list(self._meshes).index(key)
                item["size"] = self._meshes[key].size
                has_coordinates = self._meshes[key].coordinates is not None
            if item["texture"] != NONE and item["mapping"] != records.CUBE_MAP:
                by_shape = _MAPPINGS.get(item["shape"], records.ALONG_Z)
                item["mapping"] = records.BY_VERTEX if has_coordinates else by_shape
        return items

    def _soft_items(self, kind: str, numbers: np.ndarray) -> np.ndarray:
        items = self._dressed(kind, numbers)
        items["shape"] = records.SOFT_MESH
        items["quaternion"] = (1, 0, 0, 0)
        has_coordinates = getattr(self._model, f"{kind}_texcoordadr")[numbers] >= 0
        items["mapping"][has_coordinates & (items["texture"] != NONE)] = records.BY_VERTEX
        return items

    def _dressed(self, kind: str, numbers: np.ndarray) -> np.ndarray:
        """Items with the colours, materials and parts of some geoms, tendons, flexes or skins."""
        model = self._model
        items = np.zeros(len(numbers), ITEM)
        items["color"] = materials.colors_of(model, kind)[numbers]
        items["specular"] = _DEFAULT_SPECULAR
        items["shininess"] = _DEFAULT_SHININESS
        items["texture"] = NONE
        items["casts_shadow"] = True
        for number, part in enumerate(self._stage.parts):
            members = {"geom": part.geoms, "flex": part.flexes, "skin": part.skins}.get(kind, np.arange(0))
            items["part"][np.isin(numbers, members)] = number + 1
        of_items = materials.materials_of(model, kind)[numbers]
        for material in np.unique(of_items[of_items >= 0]):
            users = of_items == material
            for name in ("specular", "shininess", "emission"):
                items[name][users] = getattr(model, f"mat_{name}")[material]
            texture = materials.texture_of(model, material)
            if texture >= 0:
                is_flat = model.tex_type[texture] == int(mujoco.mjtTexture.mjTEXTURE_2D)
                items["texture"][users] = self._texture(texture)
                items["texture_mean"][users] = materials.mean_color(model, texture) / 255
                items["mapping"][users] = records.ALONG_Z if is_flat else records.CUBE_MAP
                items["repeat"][users] = model.mat_texrepeat[material]
                items["uniform"][users] = model.mat_texuniform[material]
        return items

    def _texture(self, number: int) -> int:
        """The place in the atlas of one of the model's textures."""
        return self._textures.setdefault(number, len(self._textures)) if number >= 0 else NONE


def _as_bytes(items: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and bytes many times faster."""
    return items.view(np.uint8)


def _shown_texture(model: mujoco.MjModel, number: int) -> np.ndarray:
    """MuJoCo shows a texture that is marked as sRGB in linear values."""
    faces = materials.texture_faces(model, number)
    if model.tex_colorspace[number] != int(mujoco.mjtColorSpace.mjCOLORSPACE_SRGB):
        return faces
    encoded = np.arange(256) / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    return np.rint(255 * linear).astype(np.uint8)[faces]
