"""CartPole (Barto et al., 1983)."""

from collections.abc import Mapping
from typing import ClassVar

import gymnasium as gym
import numpy as np

from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.classic.base import ClassicControl, Constant, add_rod, constant, reach
from stable_worldmodel.policy import Info, ScriptedPolicy
from stable_worldmodel.rendering.flat import BOX, DISC, Scene
from stable_worldmodel.variation import Factors

_TRACK_LIMIT = 2.4
_ANGLE_LIMIT = np.radians(12)


class ExpertPolicy(ScriptedPolicy):
    """Drives under the pole, and leans it towards the middle of the track."""

    def get_action(self, info: Info) -> np.ndarray:
        x, speed, angle, spin = info["sim_state"].T
        return np.where(angle + 0.3 * spin + 0.03 * x + 0.06 * speed > 0, 1, 0)


class CartPole(ClassicControl):
    """The state is the cart's position and speed, and the pole's angle and speed. An action pushes left or right."""

    constants: ClassVar = {
        "gravity": Constant(9.8, low=4.9, high=14.7),
        "masscart": Constant(1, low=0.5, high=1.5),
        "masspole": Constant(0.1, low=0.05, high=0.5),
        "length": Constant(0.5, low=0.25, high=0.75, kind="geometry"),
        "force_mag": Constant(10, low=5, high=15),
        "tau": Constant(0.02, low=0.01, high=0.04),
    }
    colors: ClassVar = {"bg": (255, 255, 255), "cart": (0, 0, 0), "pole": (202, 152, 101), "axle": (129, 132, 203)}
    start_low = -0.05
    start_high = 0.05
    largest_observation = (np.inf,) * 4
    solved_state = (0, 0, 0, 0)
    state_sizes = (4,)
    fps = 50
    tolerance = 0.1
    mask_names = ("distractor", "track", "cart", "pole", "axle")
    textured = ("cart", "pole")
    policies: Mapping[str, type] = {"expert": ExpertPolicy}

    def actions(self) -> gym.Space:
        return gym.spaces.Discrete(2)

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        _, speed, angle, spin = state.T
        pole_mass = constant(factors, "masspole")
        total_mass = constant(factors, "masscart") + pole_mass
        length = constant(factors, "length")
        dt = constant(factors, "tau")
        force = (2.0 * action.reshape(-1) - 1) * constant(factors, "force_mag")
        cos = np.cos(angle)
        sin = np.sin(angle)

        drive = (force + pole_mass * length * spin**2 * sin) / total_mass
        effective_length = length * (4 / 3 - pole_mass * cos**2 / total_mass)
        angular_acceleration = (constant(factors, "gravity") * sin - cos * drive) / effective_length
        acceleration = drive - pole_mass * length * angular_acceleration * cos / total_mass
        return state + dt[:, None] * np.column_stack([speed, acceleration, spin, angular_acceleration])

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        off_track = np.abs(self.state[:, 0]) > _TRACK_LIMIT
        fallen = np.abs(self.state[:, 2]) > _ANGLE_LIMIT
        return Outcome(reward=np.ones(len(before)), terminated=off_track | fallen)

    def positions(self, state: np.ndarray) -> np.ndarray:
        return np.column_stack([state[:, 0], np.cos(state[:, 2]), np.sin(state[:, 2])])

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        axle = _axle(state)
        return {"cart": axle, "pole": axle + reach(-state[:, 2], _drawn_length(factors))}

    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        scene = self.empty_scene(factors, view=(-2.8, 3.8, 2.8, -1.8))
        axle = _axle(state)
        scene.add(BOX, factors["visuals.cart"], (0, -0.2), size=2.8, height=0.03, part="track")
        scene.add(BOX, factors["visuals.cart"], axle - (0, 0.2), size=0.5, height=0.28, part="cart")
        add_rod(scene, "pole", factors["visuals.pole"], axle, -state[:, 2], _drawn_length(factors), width=0.26)
        scene.add(DISC, factors["visuals.axle"], axle, size=0.15, part="axle")
        return scene


def _axle(state: np.ndarray) -> np.ndarray:
    return np.column_stack([state[:, 0], np.zeros(len(state))])


def _drawn_length(factors: Factors) -> np.ndarray:
    """Twice the pole's, which is twice `length`. Otherwise its 12 degrees of play would be two pixels at 64."""
    return 4 * constant(factors, "length")
