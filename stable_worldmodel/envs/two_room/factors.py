"""TwoRoom's factors, and what makes a scene valid."""

import numpy as np

from stable_worldmodel.envs.two_room import geometry
from stable_worldmodel.envs.two_room.geometry import MAX_DOORS, SIZE, SLOWEST
from stable_worldmodel.spaces import Box, Discrete, Factor, MultiDiscrete, RGBBox
from stable_worldmodel.variation import Constraint, Factors, contrast

ALWAYS_DRAWN = ("target.position", "agent.position")


def declarations(render_target: bool) -> dict[str, Factor]:
    target_shown = {"rendering.render_target": 1}
    doors_apart = {"door.position": (49, 112, 175)}
    return {
        "background.color": RGBBox(init_value=(255, 255, 255)),
        "wall.color": RGBBox(init_value=(0, 0, 0)),
        "wall.border_color": RGBBox(init_value=(0, 0, 0)),
        "wall.thickness": Discrete(35, start=7, init_value=10, limits=(2, 80), kind="geometry"),
        "wall.axis": Discrete(2, init_value=1, kind="geometry"),
        "agent.color": RGBBox(init_value=(255, 0, 0)),
        "agent.radius": Box(7, 14, shape=(1,), init_value=7, limits=(2, 24), kind="geometry"),
        "agent.position": Box(14, 209, shape=(2,), init_value=(60, 112), kind="start"),
        "agent.speed": Box(SLOWEST, 10.5, shape=(1,), init_value=5, limits=(0.5, 25)),
        "door.color": RGBBox(init_value=(255, 255, 255)),
        "door.number": Discrete(MAX_DOORS, start=1, init_value=1, kind="geometry", needs=doors_apart),
        "door.size": MultiDiscrete([21] * MAX_DOORS, start=1, init_value=14, limits=(1, 60), kind="geometry"),
        "door.position": MultiDiscrete([SIZE] * MAX_DOORS, init_value=49, kind="geometry"),
        "task.min_steps": Discrete(100, start=15, init_value=25, limits=(0, 120), kind="start"),
        "target.color": RGBBox(init_value=(0, 255, 0), needs=target_shown),
        "target.radius": Box(7, 14, shape=(1,), init_value=7, limits=(2, 24), kind="appearance", needs=target_shown),
        "target.position": Box(14, 209, shape=(2,), init_value=(164, 112), kind="start"),
        "rendering.render_target": Discrete(2, init_value=int(render_target), kind="appearance"),
    }


def constraints() -> list[Constraint]:
    wall = ("agent.radius", "wall.thickness", "wall.axis")
    doors = ("door.position", "door.size", "door.number")
    ends = ("target.position", "agent.position")
    return [
        _rule(geometry.DOOR_FITS, (*doors, "agent.radius"), "a door must fit the agent", refused_pins=2),
        _rule(
            geometry.OUTSIDE_WALL,
            ("agent.position", *wall, *doors),
            "the agent cannot start in the wall",
            refused_pins=1,
        ),
        _rule(geometry.END_IN_ROOM, ("target.position", *wall), "it must lie in a room"),
        _rule(geometry.START_IN_ROOM, ("agent.position", *wall), "it must lie in a room"),
        _rule(geometry.FAR_ENOUGH, (*ends, "task.min_steps", *doors, *wall), "the target must be far enough away"),
        _rule(geometry.REACHABLE, (*ends, *doors, *wall), "the agent must be able to reach the target", refused_pins=2),
        *contrast("agent.color", "background.color", "door.color", "wall.color"),
        *contrast("target.color", "background.color", "agent.color"),
        *contrast("door.color", "wall.color"),
        *contrast("wall.color", "background.color"),
        *contrast("wall.border_color", "background.color"),
    ]


def _rule(condition: int, keys: tuple[str, ...], words: str, refused_pins: int | None = None) -> Constraint:
    def holds(factors: Factors) -> np.ndarray:
        start = factors["agent.position"].astype(float)
        end = factors["target.position"].astype(float)
        min_steps = factors["task.min_steps"].astype(float)
        return geometry.conditions(geometry.layouts(factors), start, end, min_steps)[:, condition]

    return Constraint(keys, holds, words, refused_pins)
