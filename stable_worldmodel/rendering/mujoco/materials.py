"""The colours and textures that a MuJoCo model gives its geoms."""

import mujoco
import numpy as np

VISIBLE_GROUPS = 3
"""MuJoCo shows the groups below this one."""

_UNSET_COLOR = (0.5, 0.5, 0.5, 1)
_RGB = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)
_CUBE_FACES = 6


def inherited_colors(own: np.ndarray, materials: np.ndarray, material_colors: np.ndarray) -> np.ndarray:
    """Each element's RGBA, which is its material's unless it has one of its own. Leading axes broadcast."""
    if not material_colors.size:
        return own
    inherits = (materials >= 0) & (own == _UNSET_COLOR).all(axis=-1)
    return np.where(inherits[..., None], material_colors[..., materials, :], own)


def materials_of(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """The material of each geom, tendon, flex or skin, or -1. A flex has that of its first element."""
    return model.flex_matid[model.flex_elemadr] if kind == "flex" else getattr(model, f"{kind}_matid")


def colors_of(model: mujoco.MjModel, kind: str = "geom") -> np.ndarray:
    """The RGBA of each geom, tendon, flex or skin."""
    return inherited_colors(getattr(model, f"{kind}_rgba"), materials_of(model, kind), model.mat_rgba)


def is_visible(model: mujoco.MjModel, kind: str = "geom") -> np.ndarray:
    return (getattr(model, f"{kind}_group") < VISIBLE_GROUPS) & (colors_of(model, kind)[:, 3] > 0)


def texture_of(model: mujoco.MjModel, material: int) -> int:
    """-1 if it has none."""
    return int(model.mat_texid[material, _RGB]) if material >= 0 else -1


def sky_texture(model: mujoco.MjModel) -> int:
    skies = np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
    return int(skies[0]) if len(skies) else -1


def texture_faces(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """(faces, height, width, 3) uint8. A cube map has six faces, or one that stands for all."""
    height = model.tex_height[texture]
    width = model.tex_width[texture]
    channels = model.tex_nchannel[texture]
    start = model.tex_adr[texture]
    is_cube = model.tex_type[texture] != int(mujoco.mjtTexture.mjTEXTURE_2D) and height == _CUBE_FACES * width
    texels = model.tex_data[start : start + height * width * channels]
    faces = texels.reshape(_CUBE_FACES if is_cube else 1, -1, width, channels)
    return faces[..., :3] if channels >= 3 else faces[..., [0, 0, 0]]


def mean_color(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """From 0 to 255; white where there is no texture."""
    if texture < 0:
        return np.full(3, 255.0)
    return texture_faces(model, texture).reshape(-1, 3)[::7].mean(axis=0)


def sky_color(model: mujoco.MjModel) -> np.ndarray:
    sky = sky_texture(model)
    return np.rint(mean_color(model, sky)) if sky >= 0 else np.zeros(3)
