"""The pendulum that must be swung up."""

from collections.abc import Mapping
from typing import ClassVar

import gymnasium as gym
import numpy as np

from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.classic.base import ClassicControl, Constant, add_rod, constant, reach, wrapped
from stable_worldmodel.policy import Info, ScriptedPolicy
from stable_worldmodel.rendering.flat import DISC, Scene
from stable_worldmodel.variation import Factors

_MAX_ACTION = 2


class ExpertPolicy(ScriptedPolicy):
    """Pumps in the energy of the upright pendulum, and balances it near the top."""

    def get_action(self, info: Info) -> np.ndarray:
        angle, spin = info["sim_state"].T
        factors = self.env.factors
        gravity = 1.5 * constant(factors, "g") / constant(factors, "l")
        surplus_energy = spin**2 / 2 + gravity * (np.cos(angle) - 1)
        pumping = -surplus_energy * np.where(spin < 0, -1, 1)
        balancing = -10 * wrapped(angle) - 2 * spin
        return np.where(np.cos(angle) > 0.9, balancing, pumping).clip(-_MAX_ACTION, _MAX_ACTION)[:, None]


class Pendulum(ClassicControl):
    """The state is the angle from upright and its speed; an action is a torque."""

    constants: ClassVar = {
        "g": Constant(10, low=5, high=15),
        "m": Constant(1, low=0.5, high=1.5),
        "l": Constant(1, low=0.5, high=1.5, kind="geometry"),
        "max_torque": Constant(2, low=1, high=4),
        "max_speed": Constant(8, low=4, high=12),
        "dt": Constant(0.05, low=0.025, high=0.1),
    }
    colors: ClassVar = {"bg": (255, 255, 255), "rod": (204, 77, 77), "hub": (0, 0, 0)}
    start_low = (-np.pi, -1)
    start_high = (np.pi, 1)
    largest_observation = (1, 1, 24)
    solved_state = (0, 0)
    state_sizes = (2,)
    fps = 20
    tolerance = 0.2
    mask_names = ("distractor", "rod", "hub")
    textured = ("rod",)
    policies: Mapping[str, type] = {"expert": ExpertPolicy}

    def actions(self) -> gym.Space:
        return gym.spaces.Box(-_MAX_ACTION, _MAX_ACTION, (1,), np.float32)

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        angle, spin = state.T
        length = constant(factors, "l")
        max_speed = constant(factors, "max_speed")
        dt = constant(factors, "dt")
        from_gravity = 1.5 * constant(factors, "g") / length * np.sin(angle)
        from_torque = 3 * _torque(action, factors) / (constant(factors, "m") * length**2)
        spin = (spin + (from_gravity + from_torque) * dt).clip(-max_speed, max_speed)
        return np.column_stack([angle + spin * dt, spin])

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return super().observe(np.column_stack([self.positions(state), state[:, 1]]), factors)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        angle, spin = before.T
        cost = wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * _torque(action, self.factors) ** 2
        return Outcome(reward=-cost, terminated=np.zeros(len(before), bool))

    def positions(self, state: np.ndarray) -> np.ndarray:
        return np.column_stack([np.cos(state[:, 0]), np.sin(state[:, 0])])

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"rod": reach(state[:, 0], constant(factors, "l"))}

    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        scene = self.empty_scene(factors, view=(-1.8, 1.8, 1.8, -1.8))
        color = factors["visuals.rod"]
        length = constant(factors, "l")
        add_rod(scene, "rod", color, np.zeros(2), state[:, 0], length, width=0.3)
        scene.add(DISC, color, reach(state[:, 0], length), size=0.15, part="rod")
        scene.add(DISC, factors["visuals.hub"], position=0, size=0.16, part="hub")
        return scene


def _torque(action: np.ndarray, factors: Factors) -> np.ndarray:
    """The action space is fixed, so the largest torque scales it. A cap above 2 would never be met."""
    return action.reshape(-1).clip(-_MAX_ACTION, _MAX_ACTION) * constant(factors, "max_torque") / _MAX_ACTION
