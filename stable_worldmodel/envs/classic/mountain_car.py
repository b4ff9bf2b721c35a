"""The car that must rock itself up a hill (Moore, 1990)."""

from collections.abc import Mapping
from typing import ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.classic.base import ClassicControl, Constant, constant
from stable_worldmodel.policy import Info, ScriptedPolicy
from stable_worldmodel.rendering.flat import BOX, Outlines, Scene, polygon
from stable_worldmodel.variation import Factors

_LEFT_END = -1.2
_RIGHT_END = 0.6
_GRAVITY = 0.0025
_MAX_SPEED = Constant(0.07, low=0.035, high=0.105)
_CAR_LIFT = 0.09


def _height(x: ArrayLike) -> np.ndarray:
    return 0.45 * np.sin(3 * np.asarray(x))


_ALONG = np.linspace(-1.35, 0.75, 64)
_SURFACE = np.column_stack([_ALONG, _height(_ALONG)])
_OUTLINES = Outlines(
    polygon(np.vstack([_SURFACE, _SURFACE[::-1] - (0, 0.04)])),
    polygon([(0, 0), (0.02, 0), (0.02, 0.15), (0.13, 0.2), (0, 0.26)]),
)
_TRACK = Outlines.FIRST
_FLAG = Outlines.FIRST + 1


class ExpertPolicy(ScriptedPolicy):
    """Drives at full power in the direction in which the car rolls."""

    def get_action(self, info: Info) -> np.ndarray:
        direction = np.where(info["sim_state"][:, 1] > 0, 1, -1)
        is_discrete = isinstance(self.env.single_action_space, gym.spaces.Discrete)
        return direction + 1 if is_discrete else direction[:, None]


class MountainCar(ClassicControl):
    """The state is the car's position and speed. An action drives left, not at all, or right. Success is the flag."""

    constants: ClassVar = {
        "gravity": Constant(_GRAVITY, low=0.0012, high=0.0038),
        "force": Constant(0.001, low=0.0005, high=0.0015),
        "max_speed": _MAX_SPEED,
    }
    colors: ClassVar = {"bg": (255, 255, 255), "fg": (0, 0, 0)}
    flag = 0.5
    start_low = (-0.6, 0)
    start_high = (-0.4, 0)
    largest_observation = (1.2, 0.21)
    solved_state = (flag, 0)
    state_sizes = (2,)
    fps = 30
    has_success = True
    tolerance = 0.05
    mask_names = ("distractor", "track", "flag", "car")
    textured = ("car",)
    policies: Mapping[str, type] = {"expert": ExpertPolicy}

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        drive = (action.reshape(-1) - 1.0) * constant(factors, "force")
        return _rolled(state, drive, constant(factors, "gravity"), constant(factors, "max_speed"))

    def valid(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        return (state[:, 0] >= _LEFT_END - 1e-6) & (state[:, 0] <= _RIGHT_END + 1e-6)  # a float32 end counts

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        x, speed = self.state.T
        arrived = (x >= self.flag) & (speed >= 0)
        return Outcome(reward=np.full(len(before), -1.0), terminated=arrived, success=arrived)

    def positions(self, state: np.ndarray) -> np.ndarray:
        return state[:, :1]

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"car": state[:, :1]}

    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        scene = self.empty_scene(factors, view=(-1.35, 1.2, 0.75, -0.9), outlines=_OUTLINES)
        color = factors["visuals.fg"]
        scene.add(_TRACK, color, position=0, size=1, part="track")
        scene.add(_FLAG, color, position=(self.flag, float(_height(self.flag))), size=1, part="flag")
        scene.backdrop()
        x = state[:, 0]
        slope = np.arctan(1.35 * np.cos(3 * x))
        centre = np.column_stack([x - _CAR_LIFT * np.sin(slope), _height(x) + _CAR_LIFT * np.cos(slope)])
        scene.add(BOX, color, centre, size=0.11, angle=slope, height=0.06, part="car")
        return scene


class MountainCarContinuous(MountainCar):
    """An action is the fraction of full power, which has a cost."""

    constants: ClassVar = {"power": Constant(0.0015, low=0.0008, high=0.0022), "max_speed": _MAX_SPEED}
    flag = 0.45
    solved_state = (flag, 0)

    def actions(self) -> gym.Space:
        return gym.spaces.Box(-1, 1, (1,), np.float32)

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        drive = action.reshape(-1).clip(-1, 1) * constant(factors, "power")
        return _rolled(state, drive, _GRAVITY, constant(factors, "max_speed"))

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        outcome = super().score(before, action)
        prize = np.where(outcome.terminated, 100.0, 0.0)
        return outcome._replace(reward=prize - 0.1 * action[:, 0].astype(float) ** 2)


def _rolled(state: np.ndarray, drive: np.ndarray, gravity: np.ndarray | float, max_speed: np.ndarray) -> np.ndarray:
    x, speed = state.T
    speed = (speed + drive - gravity * np.cos(3 * x)).clip(-max_speed, max_speed)
    x = (x + speed).clip(_LEFT_END, _RIGHT_END)
    return np.column_stack([x, np.where(x == _LEFT_END, speed.clip(min=0), speed)])
