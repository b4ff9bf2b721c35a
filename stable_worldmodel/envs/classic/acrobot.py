"""Acrobot (Sutton, 1996)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.classic.base import ClassicControl, Constant, add_rod, constant, reach, wrapped
from stable_worldmodel.policy import Info, ScriptedPolicy
from stable_worldmodel.rendering.flat import BOX, DISC, Scene
from stable_worldmodel.variation import Factors

_GRAVITY = 9.8
_DT = 0.2
_MAX_SPINS = np.array([4 * np.pi, 9 * np.pi])


class ExpertPolicy(ScriptedPolicy):
    """Pumps energy into the swing."""

    def get_action(self, info: Info) -> np.ndarray:
        spin1, spin2 = info["sim_state"][:, 2:].T
        return np.where(spin2 > 2 * spin1, 2, 0)


class Acrobot(ClassicControl):
    """The state is the two joint angles, from hanging, and their speeds. An action is a torque of -1, 0 or 1.

    Success is the tip above the line, whose height is the links' mean length.
    """

    constants: ClassVar = {
        "link_length_1": Constant(1, low=0.5, high=1.5, kind="geometry"),
        "link_length_2": Constant(1, low=0.5, high=1.5, kind="geometry"),
        "link_mass_1": Constant(1, low=0.5, high=1.5),
        "link_mass_2": Constant(1, low=0.5, high=1.5),
        "link_moi": Constant(1, low=0.5, high=1.5),
        "link_com_pos_1": Constant(0.5, low=0.25, high=0.75),
        "link_com_pos_2": Constant(0.5, low=0.25, high=0.75),
    }
    colors: ClassVar = {"bg": (255, 255, 255), "line": (0, 0, 0), "link": (0, 204, 204), "joint": (204, 204, 0)}
    start_low = -0.1
    start_high = 0.1
    largest_observation = (1, 1, 1, 1, *_MAX_SPINS)
    solved_state = (np.pi, 0, 0, 0)
    state_sizes = (4,)
    fps = 5
    has_success = True
    tolerance = 0.3
    mask_names = ("distractor", "line", "link", "joint")
    textured = ("link",)
    policies: Mapping[str, type] = {"expert": ExpertPolicy}

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        """One step of fourth-order Runge-Kutta."""
        torque = action.reshape(-1) - 1.0
        now = state.T
        k1 = _rates(now, torque, factors)
        k2 = _rates(now + 0.5 * _DT * k1, torque, factors)
        k3 = _rates(now + 0.5 * _DT * k2, torque, factors)
        k4 = _rates(now + _DT * k3, torque, factors)
        after = (now + _DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)).T
        return np.hstack([wrapped(after[:, :2]), after[:, 2:].clip(-_MAX_SPINS, _MAX_SPINS)]).copy(order="C")

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return super().observe(np.hstack([self.positions(state), state[:, 2:]]), factors)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        lengths = _lengths(self.factors)
        tip_height = -(lengths * np.cos(self.state[:, :2].cumsum(1))).sum(1)
        above_line = tip_height > lengths.mean(1)
        return Outcome(reward=np.where(above_line, 0.0, -1.0), terminated=above_line, success=above_line)

    def positions(self, state: np.ndarray) -> np.ndarray:
        return np.stack([np.cos(state[:, :2]), np.sin(state[:, :2])], axis=-1).reshape(-1, 4)

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        angles = _from_upright(state)
        lengths = _lengths(factors)
        elbow = reach(angles[:, 0], lengths[:, 0])
        return {"elbow": elbow, "tip": elbow + reach(angles[:, 1], lengths[:, 1])}

    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        scene = self.empty_scene(factors, view=(-3.1, 3.1, 3.1, -3.1))
        angles = _from_upright(state)
        lengths = _lengths(factors)
        joints = (np.zeros(2), reach(angles[:, 0], lengths[:, 0]))
        line = lengths.mean(1, keepdims=True) * (0, 1)
        scene.add(BOX, factors["visuals.line"], line, size=3.1, height=0.04, part="line")
        for link, joint in enumerate(joints):
            add_rod(scene, "link", factors["visuals.link"], joint, angles[:, link], lengths[:, link], width=0.34)
        for joint in joints:
            scene.add(DISC, factors["visuals.joint"], joint, size=0.19, part="joint")
        return scene


def _lengths(factors: Factors) -> np.ndarray:
    return np.hstack([factors["physics.link_length_1"], factors["physics.link_length_2"]])


def _from_upright(state: np.ndarray) -> np.ndarray:
    """Each link's own angle."""
    return state[:, :2].cumsum(1) + np.pi


def _rates(state: np.ndarray, torque: np.ndarray, factors: Factors) -> np.ndarray:
    """The derivative of (4, rows) states, in the paper's symbols."""
    angle1, angle2, spin1, spin2 = state
    l1 = constant(factors, "link_length_1")
    m1 = constant(factors, "link_mass_1")
    m2 = constant(factors, "link_mass_2")
    lc1 = constant(factors, "link_com_pos_1")
    lc2 = constant(factors, "link_com_pos_2")
    inertia = constant(factors, "link_moi")

    coupling = m2 * l1 * lc2 * np.cos(angle2)
    swing = m2 * l1 * lc2 * np.sin(angle2)
    d1 = m1 * lc1**2 + m2 * (l1**2 + lc2**2) + 2 * coupling + 2 * inertia
    d2 = m2 * lc2**2 + coupling + inertia
    phi2 = m2 * lc2 * _GRAVITY * np.sin(angle1 + angle2)
    phi1 = (m1 * lc1 + m2 * l1) * _GRAVITY * np.sin(angle1) + phi2 - swing * spin2 * (spin2 + 2 * spin1)
    acceleration2 = (torque + d2 / d1 * phi1 - swing * spin1**2 - phi2) / (m2 * lc2**2 + inertia - d2**2 / d1)
    acceleration1 = -(d2 * acceleration2 + phi1) / d1
    return np.array([spin1, spin2, acceleration1, acceleration2])
