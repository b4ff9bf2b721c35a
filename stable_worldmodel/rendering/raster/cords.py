"""Spatial tendons and one-dimensional flexes, drawn as chains of capsules."""

import mujoco
import numpy as np

from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.posing import Poses

_PULLEY = -2
"""In `wrap_obj`, where a tendon's path breaks off."""
_POINTS = {
    int(mujoco.mjtWrap.mjWRAP_SITE): 1,
    int(mujoco.mjtWrap.mjWRAP_PULLEY): 1,
    int(mujoco.mjtWrap.mjWRAP_SPHERE): 2,
    int(mujoco.mjtWrap.mjWRAP_CYLINDER): 2,
}
"""The most points that each element adds to a tendon's path."""


class Cords:
    """Attributes:
    tendons, flexes: the one that each capsule belongs to. Those of tendons come first.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        tendons = []
        links = []
        for tendon in np.flatnonzero(materials.is_visible(model, "tendon")):
            path = model.wrap_type[model.tendon_adr[tendon] :][: model.tendon_num[tendon]]
            for link in range(sum(_POINTS.get(kind, 0) for kind in path) - 1):
                tendons.append(tendon)
                links.append(link)
        self.tendons = np.array(tendons, int)
        self._links = np.array(links, int)

        edge_flexes = np.repeat(np.arange(model.nflex), model.flex_edgenum)
        is_cord = (materials.is_visible(model, "flex") & (model.flex_dim == 1))[edge_flexes]
        self.flexes = edge_flexes[is_cord]
        self._edges = model.flex_edge[is_cord] + model.flex_vertadr[self.flexes, None]
        self._radii = np.concatenate([model.tendon_width[self.tendons], model.flex_radius[self.flexes]])

    def __len__(self) -> int:
        return len(self._radii)

    def lay(self, items: np.ndarray, poses: Poses) -> None:
        """Place (frames, capsules) items. A tendon that touches fewer things than it can leaves some out."""
        count = len(items)
        rows = np.arange(count)[:, None, None]
        exists = self._links < poses.ten_wrapnum[:, self.tendons] - 1
        points = np.where(exists, poses.ten_wrapadr[:, self.tendons] + self._links, 0)[..., None] + np.arange(2)
        exists &= (poses.wrap_obj.reshape(count, -1)[rows, points] != _PULLEY).all(axis=-1)
        items["color"][:, : len(self.tendons), 3] *= exists

        tendon_ends = poses.wrap_xpos.reshape(count, 2 * poses.wrap_xpos.shape[1], 3)[rows, points]
        ends = np.concatenate([tendon_ends, poses.flexvert_xpos[:, self._edges]], axis=1)
        span = ends[:, :, 1] - ends[:, :, 0]
        span *= np.where(span[..., 2:] < 0, -1, 1)  # a capsule is the same from both ends
        length = np.linalg.norm(span, axis=-1)
        turn_from_z = np.stack([length + span[..., 2] + 1e-30, -span[..., 1], span[..., 0], 0 * length], axis=-1)
        items["position"] = ends.mean(axis=2)
        items["quaternion"] = turn_from_z / np.linalg.norm(turn_from_z, axis=-1, keepdims=True)
        items["size"] = self._radii[:, None]
        items["size"][..., 2] = length / 2
