"""The cube and scene tasks of OGBench (Park et al., 2025), with its data-collection starts.

The suite builds the model and starts each episode. Its step is mostly Python, and is done here a batch at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel._internal.settings import typed
from stable_worldmodel.envs.base import Arrays, ModelRecipe, Recipe
from stable_worldmodel.envs.mujoco.base import Picture
from stable_worldmodel.envs.mujoco.settings import Revision
from stable_worldmodel.envs.mujoco.tasks.arm import Arm, yaw_of, yaw_of_matrices
from stable_worldmodel.envs.mujoco.tasks.hosted import Hosted, Kept
from stable_worldmodel.envs.mujoco.tasks.oracles import CubeExpert, CubePlay, SceneExpert, ScenePlay
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.envs.registry import make_gymnasium
from stable_worldmodel.variation import Factors

NEAR = 0.04
"""The metres within which a thing counts as at its goal."""

_TABLE_CENTRE = np.array([0.425, 0.0, 0.0])
_FULL_GRIP = 50.0  # newtons on a finger's pad
_GRIP_ENTRY = 18  # of the observation
_PRESSED = -0.02
_TARGETS = ("cube", "button", "drawer", "window")
_SLIDERS = ("drawer", "window")  # each is locked by the button of its number
_DAMPINGS = np.array([1e6, 2.0])  # locked and unlocked
_SCENE_ATTRIBUTES = (
    "_cur_button_states",
    "_target_button",
    "_target_button_states",
    "_target_drawer_pos",
    "_target_window_pos",
)


class Cube(Hosted):
    """A UR5e arm and a cube. Its own task is the cube at `info['target_position']`, which the goal image shows."""

    task = "cube-single-v0"
    batch_size = 64
    has_success = True
    has_own_success = True
    curated = ("agent.mass", "agent.strength", "cube.mass", "gravity.z")
    without: Sequence[str] = ("background.color",)
    tolerance: Mapping[str, float] = {"cube": NEAR, "gripper": NEAR}
    objects: tuple[str, ...] = ("cube",)
    policies: Mapping[str, type] = {"default": CubePlay, "expert": CubeExpert}
    recipe = Recipe(
        episodes=1500,
        episode_length=200,
        warmup=120,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 4000, "dynamics_steps": 12_000}, heads=("proposal", "decoder")
            ),
            "keypoints": ModelRecipe(
                arguments={
                    "encoder_steps": 15_000,
                    "dynamics_steps": 3000,
                    "policy_steps": 12_000,
                    "pushing_steps": 0,
                    "code_size": 16,
                    "reach": 100,
                    "policy_sees_motion": False,
                },
                heads=("decoder",),
                # Asked again after every block, the policy stalls where the gripper should close.
                plan={"solver": "none", "receding_horizon": 2},
                frameskip=2,
            ),
        },
    )

    @typed
    def __init__(
        self,
        camera: CameraSetting = "front_pixels",
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
        revision: Revision = 2,
    ) -> None:
        self._revision = revision
        with quiet():
            files = checks.require("ogbench.manipspace.mjcf_utils", "ogbench")
            env: Any = make_gymnasium(self.task, mode="data_collection", visualize_info=False).unwrapped
            env.reset(seed=0)  # which builds the model
            spec = mujoco.MjSpec.from_string(files.to_string(env.mjcf_model), assets=files.get_assets(env.mjcf_model))
            self.single_action_space = env.action_space
        self._env = env
        self.arm = Arm(env)
        self._pad = env.data.body("ur5e/robotiq/right_pad").cfrc_ext
        self._pinch = env.data.site(env._pinch_site_id)
        self._cube = env.model.joint("object_joint_0").qposadr[0] + np.arange(7)
        self.arm_bounds = env._arm_sampling_bounds
        self.target_bounds = env._target_sampling_bounds
        pinch = [Kept(env.data, name, env._pinch_site_id) for name in ("site_xpos", "site_xmat")]
        self.host(
            spec,
            env.model,
            env.data,
            frame_skip=env._n_steps,
            picture=Picture(camera, renderer, backgrounds),
            parts={"cube": "object_0"},
            kept=pinch + self.remembered(),
        )

    def remembered(self) -> list[Kept]:
        return []

    def begin(self, seed: int) -> np.ndarray:
        return self._env.reset(seed=seed)[0]

    def look(self) -> np.ndarray:
        return self._env.compute_observation()

    # What a state holds

    def cube(self, state: np.ndarray) -> np.ndarray:
        return state[:, self._cube[:3]]

    def cube_yaw(self, state: np.ndarray) -> np.ndarray:
        return yaw_of(state[:, self._cube[3:]])

    def gripper(self, state: np.ndarray) -> np.ndarray:
        return state[:, self.layout["site_xpos"]]

    def gripper_yaw(self, state: np.ndarray) -> np.ndarray:
        return yaw_of_matrices(state[:, self.layout["site_xmat"]])

    def grip(self, state: np.ndarray) -> np.ndarray:
        """How hard a finger presses on something, from 0 to 1."""
        return state[:, self.layout["observation"].start + _GRIP_ENTRY]

    def describe(self, state: np.ndarray) -> Arrays:
        return {**super().describe(state), "target_position": state[:, self.layout["mocap_pos"]]}

    def positions(self, state: np.ndarray) -> np.ndarray:
        """What goals are judged by. The arm's joint angles, which revision 1 gives, would drown the cube out."""
        if self._revision == 1:
            return super().positions(state)
        return np.hstack(list(self.places(state, {}).values()))

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"cube": self.cube(state), "gripper": self.gripper(state)}

    def task_goal(self, start: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The task done, and the arm back where it started."""
        goal = start.copy()
        self._do_task(goal)
        goal[:, self.layout["observation"]] = self._observation(goal, grip=np.zeros(len(goal)))
        return goal

    def _do_task(self, state: np.ndarray) -> None:
        state[:, self._cube] = np.hstack([state[:, self.layout["mocap_pos"]], state[:, self.layout["mocap_quat"]]])

    def _task_is_done(self, state: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.cube(state) - state[:, self.layout["mocap_pos"]], axis=1) <= NEAR

    # The suite's step

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(active)
        after = state.copy()
        if not len(rows):
            return after
        now = state[rows]
        controls = self.arm.controls(action[rows], self.qpos(now), self.gripper(now), self.gripper_yaw(now))
        pad_forces = np.zeros((len(rows), 6))
        for i, row in enumerate(rows.tolist()):
            self.tune(factors, row)
            self.load_data(now[i])
            self.apply_forces(row)
            self.live_data.ctrl = controls[i]
            self._step_physics(now[i])
            pad_forces[i] = self._pad
            self.save_data(now[i])
            now[i, self.layout["site_xpos"]] = self._pinch.xpos
            now[i, self.layout["site_xmat"]] = self._pinch.xmat
        grip = (np.sqrt(np.vecdot(pad_forces, pad_forces)) / _FULL_GRIP).clip(0, 1)
        now[:, self.layout["observation"]] = self._observation(now, grip)
        now[:, self.layout["outcome"]] = self._task_is_done(now)[:, None]  # reward, termination and success
        after[rows] = now
        return self.marking_divergence(after)

    def _step_physics(self, state: np.ndarray) -> None:
        mujoco.mj_step(self.live_model, self.live_data, self.frame_skip)
        mujoco.mj_rnePostConstraint(self.live_model, self.live_data)

    def _observation(self, state: np.ndarray, grip: np.ndarray) -> np.ndarray:
        gripper_yaw = self.gripper_yaw(state)
        cube_yaw = self.cube_yaw(state)
        return np.column_stack(
            [
                self.qpos(state)[:, self.arm.joints],
                self.qvel(state)[:, self.arm.joints],
                (self.gripper(state) - _TABLE_CENTRE) * 10.0,
                np.cos(gripper_yaw),
                np.sin(gripper_yaw),
                self.arm.closure(self.qpos(state)) * 3.0,
                grip,
                (self.cube(state) - _TABLE_CENTRE) * 10.0,
                state[:, self._cube[3:]],
                np.cos(cube_yaw),
                np.sin(cube_yaw),
            ]
        )


class CubeScene(Cube):
    """Adds a drawer and a window, and two buttons that lock them. Its own task asks for one of them."""

    task = "scene-v0"
    # The locks set these dampings, and show in the colours of the buttons and handles.
    without = (
        *Cube.without,
        "joint.*_slide.damping",
        *(f"{part}*.{look}" for part in ("button", *_SLIDERS) for look in ("color", "texture")),
    )
    tolerance = {"cube": NEAR, "drawer": NEAR, "window": NEAR, "buttons": 0.5}  # noqa: RUF012
    objects = ("cube", "drawer", "window", "buttons")
    policies = {"default": ScenePlay, "expert": SceneExpert}  # noqa: RUF012
    recipe = replace(Cube.recipe, episode_length=300, warmup=200, task_budget=300)

    @property
    def target(self) -> int:
        return _TARGETS.index(self._env._target_task)

    @target.setter
    def target(self, number: int) -> None:
        self._env._target_task = _TARGETS[number]

    def remembered(self) -> list[Kept]:
        env = self._env
        model = env.model
        sliders = [model.joint(f"{name}_slide") for name in _SLIDERS]
        buttons = [model.joint(f"buttonbox_joint_{i}") for i in range(2)]
        self._slider_qpos = [joint.qposadr[0] for joint in sliders]
        self._slider_dofs = [joint.dofadr[0] for joint in sliders]
        self._button_qpos = [joint.qposadr[0] for joint in buttons]
        self._button_dofs = [joint.dofadr[0] for joint in buttons]
        self._lock_colors = np.array([env._colors["red"], env._colors["white"]], np.float32)
        self.in_drawer = env._drawer_center
        for name in _SCENE_ATTRIBUTES:  # Gymnasium's checks reset the env without a seed, which leaves these to chance
            setattr(env, name, 0 * getattr(env, name))
        return [
            Kept(self, "target"),
            *(Kept(env, name) for name in _SCENE_ATTRIBUTES),
            Kept(model, "dof_damping", self._slider_dofs),
            Kept(model, "mat_rgba", [model.mat(f"{name}_handle").id for name in _SLIDERS]),
            Kept(model, "geom_rgba", np.ravel(env._button_geom_ids_list).tolist()),
        ]

    def sliders(self, state: np.ndarray) -> np.ndarray:
        """(rows, 2): how far the drawer and the window have slid."""
        return state[:, self._slider_qpos]

    def buttons(self, state: np.ndarray) -> np.ndarray:
        """(rows, 2): 1 where a button has unlocked its slider."""
        return state[:, self.layout["_cur_button_states"]]

    def _set_buttons(self, state: np.ndarray, buttons: np.ndarray) -> None:
        """For one state or a batch."""
        unlocked = buttons.astype(int)
        colors = self._lock_colors[unlocked].reshape(*unlocked.shape[:-1], -1)
        state[..., self.layout["_cur_button_states"]] = unlocked
        state[..., self.layout["dof_damping"]] = _DAMPINGS[unlocked]
        state[..., self.layout["mat_rgba"]] = colors
        state[..., self.layout["geom_rgba"]] = colors

    def _entry(self, state: np.ndarray, name: str) -> np.ndarray:
        return state[:, self.layout[name].start]

    def describe(self, state: np.ndarray) -> Arrays:
        return {**super().describe(state), "target_task": self._entry(state, "target").astype(np.int64)}

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        drawer, window = np.split(self.sliders(state), 2, axis=1)
        return {**super().places(state, factors), "drawer": drawer, "window": window, "buttons": self.buttons(state)}

    def _do_task(self, state: np.ndarray) -> None:
        task = np.array(_TARGETS)[self._entry(state, "target").astype(int)]
        moved = state[task == "cube"]
        super()._do_task(moved)
        state[task == "cube"] = moved
        buttons = self.buttons(state).copy()
        for i, name in enumerate(_SLIDERS):
            pressed = (task == "button") & (self._entry(state, "_target_button") == i)
            buttons[pressed, i] = state[pressed, self.layout["_target_button_states"].start + i]
            buttons[task == name, i] = 1
            state[task == name, self._slider_qpos[i]] = self._entry(state, f"_target_{name}_pos")[task == name]
        self._set_buttons(state, buttons)

    def _task_is_done(self, state: np.ndarray) -> np.ndarray:
        rows = np.arange(len(state))
        as_asked = self.buttons(state) == state[:, self.layout["_target_button_states"]]
        targets = np.column_stack([self._entry(state, f"_target_{name}_pos") for name in _SLIDERS])
        done = np.column_stack(
            [
                super()._task_is_done(state),
                as_asked[rows, self._entry(state, "_target_button").astype(int)],
                np.abs(self.sliders(state) - targets) <= NEAR,
            ]
        )
        return done[rows, self._entry(state, "target").astype(int)]

    def _step_physics(self, state: np.ndarray) -> None:
        dampings = self.live_model.dof_damping
        dampings[self._slider_dofs] = state[self.layout["dof_damping"]]
        super()._step_physics(state)
        pressed = (state[self._button_qpos] > _PRESSED) & (self.live_data.qpos[self._button_qpos] <= _PRESSED)
        if pressed.any():
            buttons = state[self.layout["_cur_button_states"]]
            self._set_buttons(state, np.where(pressed, 1 - buttons, buttons))
        mujoco.mj_kinematics(self.live_model, self.live_data)

    def _observation(self, state: np.ndarray, grip: np.ndarray) -> np.ndarray:
        qvel = self.qvel(state)
        columns = [super()._observation(state, grip)]
        for unlocked, position, dof in zip(self.buttons(state).T, self._button_qpos, self._button_dofs, strict=True):
            columns += [1 - unlocked, unlocked, state[:, position] * 120.0, qvel[:, dof]]
        for position, dof, scale in zip(self._slider_qpos, self._slider_dofs, (18.0, 15.0), strict=True):
            columns += [state[:, position] * scale, qvel[:, dof]]
        return np.column_stack(columns)
