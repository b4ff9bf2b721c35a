"""The four Fetch tasks of Gymnasium-Robotics (Plappert et al., 2018)."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel._internal.settings import typed
from stable_worldmodel.envs.base import Arrays
from stable_worldmodel.envs.mujoco.base import Picture
from stable_worldmodel.envs.mujoco.settings import Revision
from stable_worldmodel.envs.mujoco.tasks import fetch_policies
from stable_worldmodel.envs.mujoco.tasks.hosted import Kept, Observation
from stable_worldmodel.envs.mujoco.tasks.robotics import GoalTask
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.envs.recipe import ModelRecipe, Recipe
from stable_worldmodel.variation import Factors

_WHOLE_ROBOT = {"lookat": (1.25, 0.75, 0.55), "distance": 1.5, "azimuth": 150, "elevation": -25}
_CAMERAS = {
    "Reach": {"lookat": (1.34, 0.75, 0.55), "distance": 0.8, "azimuth": 150, "elevation": -25},
    "Push": {"lookat": (1.36, 0.75, 0.44), "distance": 0.7, "azimuth": 180, "elevation": -33},
    "Slide": {"lookat": (1.26, 0.75, 0.41), "distance": 1.0, "azimuth": 180, "elevation": -42},
    "PickAndPlace": {"lookat": (1.35, 0.75, 0.58), "distance": 0.8, "azimuth": 180, "elevation": -28},
}
_ARM = ("shoulder_pan", "shoulder_lift", "upperarm_roll", "elbow_flex", "forearm_roll", "wrist_flex", "wrist_roll")
_FINGERS = ("robot0:r_gripper_finger_joint", "robot0:l_gripper_finger_joint")
_HALF_BLOCK = 0.025
_RED = (0.9, 0.15, 0.15, 1.0)
_IK_STEPS = 8


class Fetch(GoalTask):
    """A goal is reached when the object, or without one the gripper, is within 5 cm of its place.

    Args:
        flat: join observation and desired goal into one vector.
        pixels: a World draws by default.
        show_target: draw the suite's marker, which gives its goal away.
        revision: 1 looks as in version 0.2: the camera shows the whole robot, and the object is black.
    """

    without: tuple[str, ...] = ("robot0_mocap.*",)
    recipe = Recipe(
        episodes=2500,
        frameskip=2,
        goal_offset=16,
        budget=40,
        warmup=60,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 3000, "dynamics_steps": 8000}, heads=("proposal", "decoder")
            ),
            "keypoints": ModelRecipe(
                arguments={
                    "encoder_steps": 6000,
                    "policy_steps": 7000,
                    "pushing_steps": 0,
                    "policy_sees_motion": False,
                },
                heads=("decoder",),
                plan={"solver": "none"},
            ),
        },
    )

    @typed
    def __init__(
        self,
        task: str,
        flat: bool = False,
        pixels: bool = False,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
        show_target: bool = False,
        revision: Revision = 2,
        **arguments: Any,
    ) -> None:
        self._open(task, arguments)
        env = self._env
        self._kind = next(kind for kind in _CAMERAS if kind in task)
        self.flat = flat
        self.image_shape = (64, 64) if pixels else None
        self.policies = fetch_policies.POLICIES[self._kind]
        self.tolerance = {"object" if env.has_object else "gripper": env.distance_threshold}
        self.objects = tuple(self.tolerance)
        self.home = env.initial_gripper_xpos.copy()
        self.table_height = getattr(env, "height_offset", 0.0)

        parts = {"agent": "robot0:base_link", "table": "table0", "target": "target0"}
        self.curated = ("agent.mass", "gravity.z")
        if env.has_object:
            parts["object"] = "object0"
            self.curated += ("object.mass", "geom.object0.friction")

        self._marker = env.model.site("target0").id
        gripper = env.model.body("robot0:gripper_link").id
        kept = [Kept(env, "goal"), Kept(env.model, "site_pos", self._marker)]
        kept += [Kept(env.data, name, gripper) for name in ("xpos", "xquat")]
        if env.has_object and revision > 1:  # the suite's is as black as the fingers that hold it
            env.model.geom("object0").rgba = _RED
        if camera is None:
            camera = _WHOLE_ROBOT if revision == 1 else _CAMERAS[self._kind]
        if camera in (_CAMERAS["Reach"], _CAMERAS["Slide"]):  # the table hides the floor
            self.without += ("floor.color", "floor.texture")
        picture = Picture(camera, renderer, backgrounds, hidden=() if show_target else ("target", "robot0_mocap"))
        with quiet():
            spec = mujoco.MjSpec.from_file(env.fullpath)
        self.host(spec, env.model, env.data, frame_skip=env.n_substeps, picture=picture, parts=parts, kept=kept)

    def begin(self, seed: int) -> Observation:
        observation = super().begin(seed)
        model = self.live_model
        model.site_pos[self._marker] = self._env.goal - self.live_data.xpos[model.site_bodyid[self._marker]]
        return observation

    def look(self) -> Observation:
        return self._shaped(self._env._get_obs())

    def positions(self, state: np.ndarray) -> np.ndarray:
        """The gripper's and the object's, in metres."""
        return state[:, self.layout["observation"]][:, : 6 if self._env.has_object else 3]

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        positions = self.positions(state)
        if self._env.has_object:
            return {"gripper": positions[:, :3], "object": positions[:, 3:]}
        return {"gripper": positions}

    def task_goal(self, start: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The object at the suite's target, with the gripper where it would be on arriving there."""
        goal = start.copy()
        qpos = self.qpos(goal)
        target = start[:, self.layout["goal"]]
        gripper = target
        if self._env.has_object:
            first = self.model.joint("object0:joint").qposadr[0]
            way = target - qpos[:, first : first + 3]
            qpos[:, first : first + 3] = target
            if self._kind == "Push":
                gripper = target - 2.4 * _HALF_BLOCK * fetch_policies.direction(way * (1, 1, 0))
        if self._kind == "PickAndPlace":
            qpos[:, [self.model.joint(name).qposadr[0] for name in _FINGERS]] = _HALF_BLOCK
        if self._kind != "Slide":  # the puck's target lies out of reach
            for pose, place in zip(qpos, gripper, strict=True):
                self._reach(pose, place)
        self.qvel(goal)[:] = 0
        return self.observed_anew(goal, factors)

    def _reach(self, qpos: np.ndarray, place: np.ndarray) -> None:
        """Turn the arm's joints, by damped least squares, until the gripper is at `place` and faces as before."""
        model = self.model
        data = self.locator.data
        dofs = [model.joint(f"robot0:{name}_joint").dofadr[0] for name in _ARM]
        grip = data.site("robot0:grip")
        jacobian = np.zeros((6, model.nv))
        error = np.zeros(6)
        for _ in range(_IK_STEPS):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], grip.id)
            error[:3] = (place - grip.xpos).clip(-0.08, 0.08)
            arm = jacobian[:, dofs]
            qpos[dofs] += arm.T @ np.linalg.solve(arm @ arm.T + 1e-4 * np.eye(6), error)
