"""The factors of light, camera and distractors that flat and 3-D scenes share, and how they move.

Lengths are shares of the view, so one value looks about the same in every env. Each declaration takes further
keywords of a factor, such as `apply` and `needs`.
"""

from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.episode import STEP
from stable_worldmodel.spaces import Box, Discrete, RGBBox
from stable_worldmodel.variation import Factors

TRAINING_DISTRACTORS = 3
MAX_DISTRACTORS = 8

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_SPREAD = np.array([0.7549, 0.5698])
"""Multiples of this offset cover a square evenly (Roberts's R2 sequence)."""


def steps_of(factors: Factors) -> np.ndarray:
    """How many steps into its episode each frame lies; 0 unless the caller of `render` has said."""
    count = len(next(iter(factors.values())))
    return factors[STEP] if STEP in factors else np.zeros(count, np.int64)


def light_color(**declaration: Any) -> RGBBox:
    """`light.color`. White leaves the scene as it is, and training draws pale tints."""
    return RGBBox(init_value=(255, 255, 255), low=176, high=255, **declaration)


def camera_position_delta(axes: int = 2, **declaration: Any) -> Box:
    """`camera.position_delta`: how far the camera moves to its right, up and, with three axes, back."""
    return Box(-0.04, 0.04, (axes,), np.zeros(axes), limits=(-0.15, 0.15), kind="appearance", **declaration)


def camera_roll(**declaration: Any) -> Box:
    """`camera.roll`, in degrees. The camera turns clockwise, so the picture turns anticlockwise."""
    return Box(-5, 5, (), init_value=0, limits=(-180, 180), kind="appearance", **declaration)


def camera_shake(**declaration: Any) -> Box:
    """`camera.shake`: the most by which the camera strays along each axis, anew at every step."""
    return Box(0, 0.01, (), init_value=0, limits=(0, 0.1), kind="appearance", **declaration)


def shake_offsets(shake: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """What shaking adds to the camera's position in each frame, (frames, 2)."""
    return shake[:, None] * Streams(steps, "camera.shake").uniform(-1.0, 1.0, shape=(2,))


def distractor_number(**declaration: Any) -> Discrete:
    limits = (0, MAX_DISTRACTORS)
    return Discrete(TRAINING_DISTRACTORS + 1, init_value=0, limits=limits, kind="appearance", **declaration)


def distractor_speed(**declaration: Any) -> Box:
    """`distractor.speed`, per step. At 0 they stand still."""
    return Box(0, 0.02, (), init_value=0, limits=(0, 0.1), kind="appearance", **declaration)


def distractor_factors(shapes: int = 3, held_out_shapes: int = 2, first_shape: int = 0) -> dict[str, Any]:
    """The group `distractor`: things that are seen and touch nothing.

    Args:
        shapes: how many of the renderer's shapes training draws.
        held_out_shapes: how many more it has.
        first_shape: the default shape.
    """
    shown: dict[str, Any] = {"kind": "appearance", "needs": {"distractor.number": TRAINING_DISTRACTORS}}
    last_shape = shapes + held_out_shapes - 1
    places = [(0.2, 0.25), (0.8, 0.8), (0.25, 0.75)]
    return {
        "distractor.number": distractor_number(),
        "distractor.color": RGBBox(init_value=(255, 140, 0), **shown),
        "distractor.shape": Discrete(shapes, init_value=first_shape, limits=(0, last_shape), categorical=True, **shown),
        "distractor.scale": Box(0.02, 0.05, (), init_value=0.035, limits=(0.005, 0.12), **shown),
        "distractor.position": Box(0, 1, (TRAINING_DISTRACTORS, 2), init_value=places, **shown),
        "distractor.speed": distractor_speed(needs=shown["needs"]),
    }


def distractor_places(position: np.ndarray, speed: np.ndarray, steps: np.ndarray, count: int) -> np.ndarray:
    """Where the first `count` distractors are in each frame, (frames, count, 2). They bounce about the unit square.

    Args:
        position: (frames, 3, 2), where the first three start. Further ones start at fixed offsets from those.
    """
    if count <= TRAINING_DISTRACTORS and not np.count_nonzero(speed):
        return position[:, :count]
    numbers = np.arange(count)
    rounds, slots = np.divmod(numbers, TRAINING_DISTRACTORS)
    start = position[:, slots] + rounds[:, None] * _SPREAD
    heading = _GOLDEN_ANGLE * (numbers + 1) + 2 * np.pi * start.sum(axis=-1)
    travelled = (speed * steps)[:, None, None] * np.stack([np.cos(heading), np.sin(heading)], axis=-1)
    return 1 - np.abs((start + travelled) % 2 - 1)
