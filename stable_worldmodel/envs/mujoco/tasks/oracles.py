"""Policies made of OGBench's Markov oracles. Each does one job: move the cube, press a button or slide a handle."""

from abc import abstractmethod
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel._internal.settings import Seed, between, typed
from stable_worldmodel.episode import Arrays
from stable_worldmodel.policy import Info, ScriptedPolicy

_NOISE_SCALES = np.array([1.0, 1.0, 1.0, 3.0, 10.0])
_SLIDERS = {"drawer": (0.0, -0.16), "window": (0.0, 0.2)}  # closed and open
_DRAWS = 10
_CUBE_HEIGHT = 0.02
_RETREAT_HEIGHT = 0.3
_CLOSE_ENOUGH = 0.025


@dataclass(frozen=True)
class _Job:
    """Attributes:
    kind: `cube`, `button`, `drawer` or `window`.
    target: the cube's place and yaw, the button's number and state, or the slider's position.
    retreat: the place and yaw that the gripper goes to afterwards.
    """

    kind: str
    target: np.ndarray
    retreat: np.ndarray

    def oracle(self) -> Any:
        module = import_module(f"ogbench.manipspace.oracles.markov.{self.kind}_markov")
        oracle = getattr(module, f"{self.kind.title()}MarkovOracle")(env=None)
        # Its own `reset` would draw these from NumPy's global generator.
        oracle._step = 0
        oracle._final_pos = self.retreat[:3]
        oracle._final_yaw = self.retreat[3]
        return oracle


class _Oracles(ScriptedPolicy):
    """Runs one job after another in each episode, with noise of a level that the episode draws."""

    @typed
    def __init__(self, action_noise: Annotated[float, between(0)] = 0.0, seed: Seed | None = None) -> None:
        super().__init__(seed)
        self.action_noise = action_noise

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._running: list[tuple[_Job, Any] | None] = [None] * len(seeds)
        self._noise = self.rng.uniform(0.0, self.action_noise, shape=(1,)) * _NOISE_SCALES

    @abstractmethod
    def next_job(self, state: np.ndarray, row: int, draws: np.ndarray) -> _Job | None:
        """For one state, (1, entries), and some uniform numbers. None leaves the row to `without_job`."""

    def without_job(self, scene: Arrays, row: int) -> np.ndarray:
        """Take the gripper to its place in the goal."""
        way = self.env.gripper(self.env.goal)[row] - scene["gripper"][row]
        return np.concatenate([10 * way, [0.0, 0.0]])

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        scene = self._scene(state)
        draws = self.rng.uniform(shape=(_DRAWS,))
        actions = np.zeros((len(state), len(_NOISE_SCALES)))
        for row, running in enumerate(self._running):
            if running is None or running[1].done:
                job = self.next_job(state[[row]], row, draws[row])
                running = self._running[row] = (job, job.oracle()) if job else None
            if running is None:
                actions[row] = self.without_job(scene, row)
            else:
                job, oracle = running
                actions[row] = oracle.select_action(None, self._told(job, scene, row))
        return (actions + self._noise * self.rng.normal(shape=actions.shape[1:])).clip(-1, 1)

    def _scene(self, state: np.ndarray) -> Arrays:
        env = self.env
        return {
            "gripper": env.gripper(state),
            "gripper_yaw": env.gripper_yaw(state)[:, None],
            "grip": env.grip(state),
            "cube": env.cube(state),
            "cube_yaw": env.cube_yaw(state)[:, None],
        }

    def _told(self, job: _Job, scene: Arrays, row: int) -> dict[str, object]:
        """What an oracle reads, under the suite's names."""
        return {
            "proprio/effector_pos": scene["gripper"][row],
            "proprio/effector_yaw": scene["gripper_yaw"][row],
            "proprio/gripper_opening": None,
            "proprio/gripper_contact": scene["grip"][row],
            "privileged/target_block": 0,
            "privileged/block_0_pos": scene["cube"][row],
            "privileged/block_0_yaw": scene["cube_yaw"][row],
            "privileged/target_block_pos": job.target[:3],
            "privileged/target_block_yaw": job.target[3:],
        }

    def _job(self, kind: str, target: ArrayLike, draws: np.ndarray) -> _Job:
        low, high = self.env.arm_bounds
        place = low + (high - low) * draws[:3]
        if kind == "window":
            place[2] = max(place[2], _RETREAT_HEIGHT)
        return _Job(kind, np.ravel(target), retreat=np.append(place, 2 * np.pi * (draws[3] - 0.5)))


class CubePlay(_Oracles):
    """Picks the cube up and puts it down at one random target after another."""

    plays_on = True

    def __init__(self, action_noise: float = 0.15, seed: int | None = None) -> None:
        super().__init__(action_noise, seed)

    def next_job(self, state: np.ndarray, row: int, draws: np.ndarray) -> _Job:
        low, high = self.env.target_bounds
        x, y = low + (high - low) * draws[4:6]
        return self._job("cube", (x, y, _CUBE_HEIGHT, 2 * np.pi * draws[6]), draws)


class CubeExpert(_Oracles):
    """Brings the cube, and then the gripper, to their places in the goal."""

    def next_job(self, state: np.ndarray, row: int, draws: np.ndarray) -> _Job | None:
        goal = self.env.goal[[row]]
        if np.linalg.norm(self.env.cube(state) - self.env.cube(goal)) < _CLOSE_ENOUGH:
            return None
        above_goal = np.maximum(self.env.gripper(goal)[0], (-np.inf, -np.inf, _RETREAT_HEIGHT))
        target = np.append(self.env.cube(goal), self.env.cube_yaw(goal))
        return _Job("cube", target, retreat=np.append(above_goal, self.env.gripper_yaw(goal)))


class _SceneOracles(_Oracles):
    def _scene(self, state: np.ndarray) -> Arrays:
        sites = self.env.locator.kinematics(["site_xpos"], self.env.qpos(state))["site_xpos"]
        scene = {"sites": sites, "sliders": self.env.sliders(state), "buttons": self.env.buttons(state)}
        return super()._scene(state) | scene

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        model = env.model
        self._tops = [model.site(f"btntop_{i}").id for i in range(2)]
        self._handles = [model.site(f"{name}_handle_center").id for name in _SLIDERS]
        pose = env.locator.kinematics(["site_xmat", "xaxis"], model.qpos0[None])
        matrices = pose["site_xmat"][0, self._handles]
        self._handle_yaws = np.arctan2(matrices[:, [3]], matrices[:, [0]])
        self._axes = pose["xaxis"][0, [model.joint(f"{name}_slide").id for name in _SLIDERS]]

    def _told(self, job: _Job, scene: Arrays, row: int) -> dict[str, object]:
        told = super()._told(job, scene, row)
        if job.kind == "button":
            button = int(job.target[0])
            told["privileged/target_button"] = button
            told["privileged/target_button_state"] = job.target[1]
            told["privileged/target_button_top_pos"] = scene["sites"][row, self._tops[button]]
            told[f"privileged/button_{button}_state"] = scene["buttons"][row, button]
        elif job.kind in _SLIDERS:
            slider = list(_SLIDERS).index(job.kind)
            handle = scene["sites"][row, self._handles[slider]]
            way = (job.target[0] - scene["sliders"][row, slider]) * self._axes[slider]
            told[f"privileged/{job.kind}_handle_pos"] = handle
            told[f"privileged/{job.kind}_handle_yaw"] = self._handle_yaws[slider]
            told[f"privileged/target_{job.kind}_handle_pos"] = handle + way
        return told

    def _press(self, state: np.ndarray, button: int, draws: np.ndarray) -> _Job:
        return self._job("button", (button, 1 - self.env.buttons(state)[0, button]), draws)


class ScenePlay(_SceneOracles, CubePlay):
    """Chooses among the jobs as the suite does, which now and then tries a locked slider."""

    def next_job(self, state: np.ndarray, row: int, draws: np.ndarray) -> _Job:
        env = self.env
        sliders = env.sliders(state)[0]
        cube_is_in_drawer = env.cube(state)[0, 1] < -0.18
        weights = np.array([0.0 if cube_is_in_drawer else 1.0, 1.0, *np.where(env.buttons(state)[0], 1.0, 0.25)])
        choice = np.searchsorted(weights.cumsum(), draws[7] * weights.sum(), side="right")
        kind = ("cube", "button", *_SLIDERS)[choice]
        if kind == "button":
            return self._press(state, int(2 * draws[8]), draws)
        if kind in _SLIDERS:
            position = sliders[list(_SLIDERS).index(kind)]
            return self._job(kind, max(_SLIDERS[kind], key=lambda end: abs(end - position)), draws)
        drawer_is_open = sliders[0] < -0.12
        if drawer_is_open and draws[9] < 0.3:
            return self._job("cube", (*env.in_drawer, 2 * np.pi * draws[6]), draws)
        return super().next_job(state, row, draws)


class SceneExpert(_SceneOracles, CubeExpert):
    """Sees to the cube, then to the sliders, which it unlocks if it must, then to the buttons."""

    def next_job(self, state: np.ndarray, row: int, draws: np.ndarray) -> _Job | None:
        env = self.env
        goal = env.goal[[row]]
        cube_job = super().next_job(state, row, draws)
        if cube_job:
            return cube_job
        for slider, name in enumerate(_SLIDERS):
            target = env.sliders(goal)[0, slider]
            if abs(env.sliders(state)[0, slider] - target) > _CLOSE_ENOUGH:
                unlocked = env.buttons(state)[0, slider]
                return self._job(name, target, draws) if unlocked else self._press(state, slider, draws)
        wrong = np.flatnonzero(env.buttons(state) != env.buttons(goal))
        return self._press(state, wrong[0], draws) if len(wrong) else None
