"""Gymnasium's five classic-control tasks, batch first, with their constants and colours as factors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.base import Arrays, Outcome, Simulator
from stable_worldmodel.rendering.flat import BOX, DISC, Outlines, Scene, polygon
from stable_worldmodel.spaces import Box, Dict, RGBBox
from stable_worldmodel.variation import Factors, contrast

_LENGTHS = ("length", "l", "link_length_1", "link_length_2")


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _rod(scene: Scene, color: np.ndarray, start: np.ndarray, angle: np.ndarray, length: Any, width: float) -> Any:
    """Draw a rod at `angle` anticlockwise from upright; returns its far end."""
    reach = np.column_stack([-np.sin(angle), np.cos(angle)]) * np.reshape(length, (-1, 1))
    scene.add(BOX, color, start + reach / 2, width / 2, angle, length / 2)
    return start + reach


class _Classic(Simulator):
    """Attributes:
    physics: the (low, high, default) of each constant.
    colors: each part's default colour; the first is the background's.
    start: the (low, high) of a start state.
    bounds: the largest observation that the factors' limits allow.
    """

    physics: ClassVar[dict[str, tuple[float, float, float]]]
    colors: ClassVar[dict[str, tuple[int, int, int]]]
    start: ClassVar[tuple[Any, Any]]
    bounds: ClassVar[tuple[float, ...]]
    image_shape = (64, 64)
    renderer = "swm-2d"
    batch_size = 1024

    def __init__(self) -> None:
        leaves: dict[str, Box] = {
            f"physics.{name}": Box(
                low,
                high,
                (1,),
                default,
                np.float64,
                limits=(low / 4, 2 * high),
                kind="geometry" if name in _LENGTHS else "physics",
            )
            for name, (low, high, default) in self.physics.items()
        }
        back, *fronts = keys = [f"visuals.{name}" for name in self.colors]
        leaves |= {key: RGBBox(init_value=color) for key, color in zip(keys, self.colors.values(), strict=True)}
        self.variation_space = Dict(leaves, [rule for front in fronts for rule in contrast(front, back)])
        self.single_action_space = self.actions()
        largest = np.array(self.bounds, np.float32)
        self.single_observation_space = gym.spaces.Box(-largest, largest)

    def actions(self) -> gym.Space:
        return gym.spaces.Discrete(3)

    @abstractmethod
    def move(self, state: np.ndarray, action: np.ndarray, constants: Sequence[Any]) -> Sequence[np.ndarray]:
        """The next state's entries, from (entries, envs) and the constants in the order of `physics`."""

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return Streams(seeds, "start").uniform(*self.start, self.state_sizes)

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        constants = [factors[f"physics.{name}"][:, 0] for name in self.physics]
        return np.column_stack(self.move(state.T, action.reshape(-1).astype(float), constants))

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"observation": state.astype(np.float32)}


class CartPole(_Classic):
    """The state is the cart's position and speed, and the pole's angle and speed (Barto et al., 1983)."""

    physics: ClassVar = {
        "gravity": (4.9, 14.7, 9.8),
        "masscart": (0.5, 1.5, 1),
        "masspole": (0.05, 0.5, 0.1),
        "length": (0.25, 0.75, 0.5),
        "force_mag": (5, 15, 10),
        "tau": (0.01, 0.04, 0.02),
    }
    colors: ClassVar = {
        "bg": (255, 255, 255),
        "cart": (0, 0, 0),
        "pole": (202, 152, 101),
        "axle": (129, 132, 203),
    }
    start, bounds, state_sizes, fps = (-0.05, 0.05), (np.inf,) * 4, (4,), 50

    def actions(self) -> gym.Space:
        return gym.spaces.Discrete(2)

    def move(self, state: np.ndarray, action: np.ndarray, constants: Sequence[Any]) -> Sequence[np.ndarray]:
        (x, speed, angle, spin), (gravity, masscart, masspole, length, force_mag, tau) = state, constants
        total, cos, sin = masscart + masspole, np.cos(angle), np.sin(angle)
        drive = ((2 * action - 1) * force_mag + masspole * length * spin**2 * sin) / total
        turn = (gravity * sin - cos * drive) / (length * (4 / 3 - masspole * cos**2 / total))
        slide = drive - masspole * length * turn * cos / total
        return x + tau * speed, speed + tau * slide, angle + tau * spin, spin + tau * turn

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        return Outcome(np.ones(len(before)), (np.abs(self.state[:, ::2]) > (2.4, np.radians(12))).any(1))

    def positions(self, state: np.ndarray) -> np.ndarray:
        return np.column_stack([state[:, 0], np.cos(state[:, 2]), np.sin(state[:, 2])])

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        scene, axle = Scene(factors["visuals.bg"], (-2.8, 3.8, 2.8, -1.8)), state[:, :2] * (1, 0)
        scene.add(BOX, factors["visuals.cart"], (0, -0.2), 2.8, height=0.03)
        scene.add(BOX, factors["visuals.cart"], axle - (0, 0.2), 0.5, height=0.28)
        # Drawn at twice its length, or its 12 degrees of play would be two pixels at 64.
        _rod(scene, factors["visuals.pole"], axle, -state[:, 2], 4 * factors["physics.length"][:, 0], 0.26)
        scene.add(DISC, factors["visuals.axle"], axle, 0.15)
        return scene.draw(shape)


class Pendulum(_Classic):
    """The state is the angle from upright and its speed; an action is a torque."""

    physics: ClassVar = {
        "g": (5, 15, 10),
        "m": (0.5, 1.5, 1),
        "l": (0.5, 1.5, 1),
        "max_torque": (1, 4, 2),
        "max_speed": (4, 12, 8),
        "dt": (0.025, 0.1, 0.05),
    }
    colors: ClassVar = {"bg": (255, 255, 255), "rod": (204, 77, 77), "hub": (0, 0, 0)}
    start, bounds, state_sizes, fps = ((-np.pi, -1), (np.pi, 1)), (1, 1, 24), (2,), 20

    def actions(self) -> gym.Space:
        return gym.spaces.Box(-2, 2, (1,), np.float32)

    def move(self, state: np.ndarray, action: np.ndarray, constants: Sequence[Any]) -> Sequence[np.ndarray]:
        (angle, spin), (g, m, length, max_torque, max_speed, dt) = state, constants
        torque = self._torque(action, max_torque)
        spin = (spin + (1.5 * g / length * np.sin(angle) + 3 * torque / (m * length**2)) * dt).clip(
            -max_speed, max_speed
        )
        return angle + spin * dt, spin

    @staticmethod
    def _torque(action: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """The action space is fixed, so the largest torque scales it. A cap above 2 would never be met."""
        return action.clip(-2, 2) * largest / 2

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return super().observe(np.column_stack([self.positions(state), state[:, 1]]), factors)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        torque = self._torque(action[:, 0], self.factors["physics.max_torque"][:, 0])
        cost = _wrapped(before[:, 0]) ** 2 + 0.1 * before[:, 1] ** 2 + 0.001 * torque**2
        return Outcome(-cost, np.zeros(len(before), bool))

    def positions(self, state: np.ndarray) -> np.ndarray:
        return np.column_stack([np.cos(state[:, 0]), np.sin(state[:, 0])])

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        scene, rod = Scene(factors["visuals.bg"], (-1.8, 1.8, 1.8, -1.8)), factors["visuals.rod"]
        tip = _rod(scene, rod, np.zeros(2), state[:, 0], factors["physics.l"][:, 0], 0.3)
        scene.add(DISC, rod, tip, 0.15)
        scene.add(DISC, factors["visuals.hub"], 0, 0.16)
        return scene.draw(shape)


class Acrobot(_Classic):
    """The state is the two joint angles, from hanging, and their speeds (Sutton, 1996).

    Success is the tip above the line, whose height is the links' mean length.
    """

    physics: ClassVar = {
        **{f"link_{name}": (0.5, 1.5, 1) for name in ("length_1", "length_2", "mass_1", "mass_2", "moi")},
        **{f"link_com_pos_{link}": (0.25, 0.75, 0.5) for link in (1, 2)},
    }
    colors: ClassVar = {
        "bg": (255, 255, 255),
        "line": (0, 0, 0),
        "link": (0, 204, 204),
        "joint": (204, 204, 0),
    }
    start, bounds, state_sizes, fps = (-0.1, 0.1), (1, 1, 1, 1, 4 * np.pi, 9 * np.pi), (4,), 5
    has_success = True

    def move(self, state: np.ndarray, action: np.ndarray, constants: Sequence[Any]) -> Sequence[np.ndarray]:
        l1, _, m1, m2, inertia, c1, c2 = constants

        def rates(state: np.ndarray) -> np.ndarray:
            first, second, spin1, spin2 = state
            coupling, swing = m2 * l1 * c2 * np.cos(second), m2 * l1 * c2 * np.sin(second)
            d1 = m1 * c1**2 + m2 * (l1**2 + c2**2) + 2 * coupling + 2 * inertia
            d2 = m2 * c2**2 + coupling + inertia
            weight2 = m2 * c2 * 9.8 * np.sin(first + second)
            bias = (m1 * c1 + m2 * l1) * 9.8 * np.sin(first) + weight2 - swing * spin2 * (spin2 + 2 * spin1)
            turn2 = (action - 1 + d2 / d1 * bias - swing * spin1**2 - weight2) / (m2 * c2**2 + inertia - d2**2 / d1)
            return np.array([spin1, spin2, -(d2 * turn2 + bias) / d1, turn2])

        now, dt = state, 0.2
        slopes = [rates(now)]
        for fraction in (0.5, 0.5, 1):  # Runge-Kutta
            slopes.append(rates(now + fraction * dt * slopes[-1]))
        after = now + dt / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        fastest = np.array(self.bounds[4:])[:, None]
        return *_wrapped(after[:2]), *after[2:].clip(-fastest, fastest)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return super().observe(np.hstack([self.positions(state), state[:, 2:]]), factors)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        lengths = np.hstack([self.factors[f"physics.link_length_{link}"] for link in (1, 2)])
        up = -(lengths * np.cos(self.state[:, :2].cumsum(1))).sum(1) > lengths.mean(1)
        return Outcome(up - 1.0, up, up)

    def positions(self, state: np.ndarray) -> np.ndarray:
        return np.stack([np.cos(state[:, :2]), np.sin(state[:, :2])], axis=-1).reshape(-1, 4)

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        scene, joints = Scene(factors["visuals.bg"], (-3.1, 3.1, 3.1, -3.1)), [np.zeros((len(state), 2))]
        lengths = np.hstack([factors[f"physics.link_length_{link}"] for link in (1, 2)])
        scene.add(BOX, factors["visuals.line"], lengths.mean(1, keepdims=True) * (0, 1), 3.1, height=0.04)
        for angle, length in zip(state[:, :2].cumsum(1).T, lengths.T, strict=True):
            joints.append(_rod(scene, factors["visuals.link"], joints[-1], angle + np.pi, length, 0.34))
        for joint in joints[:2]:
            scene.add(DISC, factors["visuals.joint"], joint, 0.19)
        return scene.draw(shape)


def _height(x: Any) -> Any:
    return 0.45 * np.sin(3 * x)


_TRACK = np.linspace(-1.35, 0.75, 64)
_HILL = Outlines(
    polygon(np.r_[np.c_[_TRACK, _height(_TRACK)], np.c_[_TRACK, _height(_TRACK) - 0.04][::-1]]),
    polygon([(0, 0), (0.02, 0), (0.02, 0.15), (0.13, 0.2), (0, 0.26)]),
)


class MountainCar(_Classic):
    """The state is the car's position and speed (Moore, 1990). Success is reaching the flag."""

    physics: ClassVar = {
        "gravity": (0.0012, 0.0038, 0.0025),
        "force": (0.0005, 0.0015, 0.001),
        "max_speed": (0.035, 0.105, 0.07),
    }
    colors: ClassVar = {"bg": (255, 255, 255), "fg": (0, 0, 0)}
    start, bounds, state_sizes, fps = ((-0.6, 0), (-0.4, 0)), (1.2, 0.21), (2,), 30
    has_success, flag = True, 0.5

    def move(self, state: np.ndarray, action: np.ndarray, constants: Sequence[Any]) -> Sequence[np.ndarray]:
        (x, speed), (gravity, force, max_speed) = state, constants
        speed = (speed + (action - 1) * force - gravity * np.cos(3 * x)).clip(-max_speed, max_speed)
        x = (x + speed).clip(-1.2, 0.6)
        return x, np.where(x == -1.2, speed.clip(0), speed)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        arrived = (self.state[:, 0] >= self.flag) & (self.state[:, 1] >= 0)
        return Outcome(np.full(len(before), -1.0), arrived, arrived)

    def positions(self, state: np.ndarray) -> np.ndarray:
        return state[:, :1]

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        scene, color = Scene(factors["visuals.bg"], (-1.35, 1.2, 0.75, -0.9), _HILL), factors["visuals.fg"]
        scene.add(Outlines.FIRST, color, 0, 1)
        scene.add(Outlines.FIRST + 1, color, (self.flag, _height(self.flag)), 1)
        scene.backdrop()
        x, slope = state[:, 0], np.arctan(1.35 * np.cos(3 * state[:, 0]))
        centre = np.column_stack([x - 0.09 * np.sin(slope), _height(x) + 0.09 * np.cos(slope)])
        scene.add(BOX, color, centre, 0.11, slope, 0.06)
        return scene.draw(shape)


class MountainCarContinuous(MountainCar):
    """An action is the fraction of full power, which has a cost."""

    physics: ClassVar = {"power": (0.0008, 0.0022, 0.0015), "max_speed": (0.035, 0.105, 0.07)}
    flag = 0.45

    def actions(self) -> gym.Space:
        return gym.spaces.Box(-1, 1, (1,), np.float32)

    def move(self, state: np.ndarray, action: np.ndarray, constants: Sequence[Any]) -> Sequence[np.ndarray]:
        return super().move(state, action.clip(-1, 1) + 1, [0.0025, *constants])

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        outcome = super().score(before, action)
        return outcome._replace(reward=100.0 * outcome.terminated - 0.1 * action[:, 0].astype(float) ** 2)
