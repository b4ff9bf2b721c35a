"""The segments of a MuJoCo scene: one for each body that can move."""

from dataclasses import replace

import numpy as np

from stable_worldmodel.envs.mujoco import framing
from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import Stage
from stable_worldmodel.rendering.raster.rasterizer import Rasterizer
from stable_worldmodel.rendering.segments import CENTRE, SIZE, Segments, measure

_MOST_SEGMENTS = 96
"""Further ones count as background. Objects come first, so those are pieces of a very large robot."""


class Segmenter:
    """Bodies that are welded together make one segment, and so does each flex or skin."""

    def __init__(self, stage: Stage, rasterizer: Rasterizer) -> None:
        self._stage = stage
        self._rasterizer = rasterizer
        model = stage.model
        items = rasterizer.items
        part_names = np.array(["", *(part.name for part in stage.parts)])[items.parts]
        moves = framing.can_move(model)[items.bodies]
        welded_to = np.where(model.body_weldid > 0, model.body_weldid, model.body_rootid)[items.bodies]
        owners = np.column_stack([part_names == "agent", items.parts, welded_to])

        counts = (moves | items.is_surface) & (items.parts > 0)
        segments, numbers = np.unique(owners[counts], axis=0, return_inverse=True)
        self._labels = np.zeros(len(owners), np.uint8)
        self._labels[counts] = np.where(numbers < _MOST_SEGMENTS, numbers + 1, 0).ravel()
        self._is_agent = segments[:_MOST_SEGMENTS, 0].astype(bool)

    def segments(self, scenes: Scenes, shape: tuple[int, int], cell: int, in_world: bool) -> Segments:
        """Their depth turns their centres into points in space, along the world's axes."""
        masks, depths = self._rasterizer.draw_items(scenes, shape, self._labels)
        found = measure(masks, self._is_agent, cell, depths)

        viewpoint = scenes.viewpoint
        camera = self._stage.cameras[viewpoint.camera]
        longer_side = max(shape) / shape[0]
        right, down, depth = np.moveaxis(found.geometry[..., CENTRE], -1, 0)
        half_view = longer_side * camera.view_height(depth) / 2
        seen = np.stack([right * half_view, -down * half_view, -depth], -1)
        points = seen @ viewpoint.rotation.transpose(0, 2, 1) + in_world * viewpoint.position[:, None]

        geometry = found.geometry.copy()
        unit = longer_side * camera.view_height(camera.distance) / 2
        geometry[..., CENTRE] = np.where(geometry[..., SIZE, None] > 0, points / unit, 0)
        return replace(found, geometry=geometry)
