"""What an env needs to draw a flat scene."""

from stable_worldmodel.envs.flat import FlatSimulator
from stable_worldmodel.rendering.flat import (
    BOX,
    CROSS,
    DIAMOND,
    DISC,
    RING,
    STAR,
    TRIANGLE,
    Outlines,
    Scene,
    circle,
    polygon,
    rectangles,
)

__all__ = [
    "BOX",
    "CROSS",
    "DIAMOND",
    "DISC",
    "RING",
    "STAR",
    "TRIANGLE",
    "FlatSimulator",
    "Outlines",
    "Scene",
    "circle",
    "polygon",
    "rectangles",
]
