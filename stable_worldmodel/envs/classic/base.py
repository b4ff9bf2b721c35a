"""What the classic-control tasks share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel._internal.settings import typed
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.flat import FlatSimulator
from stable_worldmodel.episode import Arrays
from stable_worldmodel.rendering.flat import BOX, Outlines, Scene
from stable_worldmodel.spaces import Box, Factor, RGBBox
from stable_worldmodel.variation import Factors, contrast

_NO_OUTLINES = Outlines()


@dataclass(frozen=True)
class Constant:
    """A physical constant's default and training range. Values from a quarter of `low` to twice `high` are held out."""

    default: float
    low: float
    high: float
    kind: str = "physics"

    def factor(self) -> Box:
        limits = (self.low / 4, 2 * self.high)
        return Box(self.low, self.high, (1,), self.default, np.float64, limits=limits, kind=self.kind)


class ClassicControl(FlatSimulator):
    """A task that is scored by its reward, as in Gymnasium, unless an episode is given a `goal_state`.

    Args:
        backgrounds: a folder of images or videos for `background.image`.

    Attributes:
        constants: the factors `physics.<name>`.
        colors: the defaults of the factors `visuals.<name>`; the first is `bg`, the background.
        start_low: the lowest start state, or one number for all its entries; likewise `start_high`.
        largest_observation: the largest that the factors' limits allow.
        solved_state: where the task wants to be, which goal images show.
    """

    constants: ClassVar[Mapping[str, Constant]]
    colors: ClassVar[Mapping[str, tuple[int, int, int]]]
    start_low: ClassVar[ArrayLike]
    start_high: ClassVar[ArrayLike]
    largest_observation: ClassVar[tuple[float, ...]]
    solved_state: ClassVar[tuple[float, ...]]
    has_goal = False
    has_success = False
    batch_size = 1024

    @typed
    def __init__(self, backgrounds: Path | None = None) -> None:
        factors: dict[str, Factor] = {f"physics.{name}": each.factor() for name, each in self.constants.items()}
        factors |= {f"visuals.{name}": RGBBox(init_value=color) for name, color in self.colors.items()}
        rules = self.distractor_contrast("visuals.bg")
        for name in list(self.colors)[1:]:
            rules += contrast(f"visuals.{name}", "visuals.bg")
        self.declare(factors, rules, backgrounds=backgrounds)
        self.single_action_space = self.actions()
        largest = np.array(self.largest_observation, np.float32)
        self.single_observation_space = gym.spaces.Box(-largest, largest)

    def actions(self) -> gym.Space:
        return gym.spaces.Discrete(3)

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return Streams(seeds, "start").uniform(self.start_low, self.start_high, shape=self.state_sizes)

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return np.tile(np.array(self.solved_state, float), (len(seeds), 1))

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"observation": state.astype(np.float32)}

    def empty_scene(self, factors: Factors, view: tuple[float, ...], outlines: Outlines = _NO_OUTLINES) -> Scene:
        """A scene with the background and the distractors."""
        scene = Scene(factors["visuals.bg"], view, outlines)
        self.add_distractors(scene, factors)
        return scene


def constant(factors: Factors, name: str) -> np.ndarray:
    """One value per row."""
    return factors[f"physics.{name}"][:, 0]


def wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def reach(angle: np.ndarray, length: np.ndarray) -> np.ndarray:
    """From a rod's start to its end, at an angle anticlockwise from upright."""
    return np.column_stack([-np.sin(angle), np.cos(angle)]) * length[:, None]


def add_rod(
    scene: Scene, part: str, color: np.ndarray, start: np.ndarray, angle: np.ndarray, length: np.ndarray, width: float
) -> None:
    middle = start + reach(angle, length) / 2
    scene.add(BOX, color, middle, size=width / 2, angle=angle, height=length / 2, part=part)
