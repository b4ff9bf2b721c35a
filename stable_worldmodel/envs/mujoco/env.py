"""Any MJCF or URDF file as an env."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated

import gymnasium as gym
import numpy as np
from mujoco import mjtDyn, mjtJoint

from stable_worldmodel._internal.settings import between, typed
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.base import Arrays
from stable_worldmodel.envs.goals import MOVED
from stable_worldmodel.envs.mujoco.actions import (
    MocapDrive,
    control_bounds,
    driven_mocap_bodies,
    holding_setpoints,
    unit_bounds,
)
from stable_worldmodel.envs.mujoco.base import ModelEnv, Picture
from stable_worldmodel.envs.mujoco.exploration import ExplorePolicy
from stable_worldmodel.envs.mujoco.factors.friction import pair_with_floor
from stable_worldmodel.envs.mujoco.factors.space import word
from stable_worldmodel.envs.mujoco.loading import load_model
from stable_worldmodel.envs.mujoco.parts import driven_bodies, find_parts, ground
from stable_worldmodel.envs.mujoco.settings import Distance, FrameSkip, Revision
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.envs.recipe import ModelRecipe, Recipe
from stable_worldmodel.policy import DoNothingPolicy
from stable_worldmodel.variation import Factors

_STEP_SECONDS = 0.05
_KEYFRAME = {
    "qpos": "key_qpos",
    "qvel": "key_qvel",
    "act": "key_act",
    "mocap_pos": "key_mpos",
    "mocap_quat": "key_mquat",
}
_SETPOINT_DYNAMICS = [int(mjtDyn.mjDYN_INTEGRATOR), int(mjtDyn.mjDYN_FILTER), int(mjtDyn.mjDYN_FILTEREXACT)]
_TRIALS = 48
_TRIAL_STEPS = 40
_TRIALS_THAT_MOVE = 3


class MujocoEnv(ModelEnv):
    """A model from a file. It observes (qpos, qvel), has no reward, and its goals are other poses.

    A subclass adds a task: it narrows the goal rule with `tolerance`, names its own `policies`, or overrides
    `initial`, `task_goal`, `observe` and `score`.

    Args:
        xml: the MJCF or URDF file.
        frame_skip: physics steps per env step; by default as many as make 50 ms.
        camera: a camera's name or number, a mapping with `lookat`, `distance`, `azimuth` and `elevation`, or a list.
        renderer: `raster`, `opengl` or `warp`.
        parts: names of bodies, geoms or sites (globs too) for each part that should have factors of its own.
        reset_noise: start within this of the first keyframe, and not anywhere in the joints' ranges.
        tolerance: how near its place in the goal every moving body must be, or each named body, site or joint.
        mocap: the mocap bodies that actions move; by default those that carry part of the model.
        markers: parts, bodies, geoms or sites that are not drawn and do not count towards a goal.
        backgrounds: a folder of images or videos for `background.image`.
        revision: 1 reads the file as version 0.2 did.
    """

    recipe = Recipe(
        episodes=1500,
        warmup=40,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 1500, "dynamics_steps": 4000, "width": 128, "depth": 2},
                heads=("proposal", "decoder"),
                plan={"num_samples": 64, "n_steps": 3, "topk": 8, "var_scale": 0.4},
            ),
            "keypoints": ModelRecipe(
                arguments={"dynamics_steps": 5000, "width": 128},
                plan={"n_steps": 3, "var_scale": 0.4},
                steps={"proposal": 3000},
            ),
        },
    )

    @typed
    def __init__(
        self,
        xml: Path,
        frame_skip: FrameSkip | None = None,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        parts: dict[str, list[str]] | None = None,
        reset_noise: Annotated[float, between(0)] | None = None,
        tolerance: Distance | dict[str, Distance] | None = None,
        mocap: list[str] | None = None,
        markers: list[str] | None = None,
        backgrounds: Path | None = None,
        revision: Revision = 2,
    ) -> None:
        spec, model = load_model(xml.expanduser())
        if not model.nv:
            raise ValueError(f"{xml} has no joints, so nothing in it can move.")
        hidden = {word(name): [name] for name in markers or ()}
        parts = hidden | {word(part): names for part, names in (parts or {}).items()}
        if revision == 1:
            driven = np.zeros(0, int)
            found = find_parts(model, parts)
            self.has_goal = self.has_task
            reset_noise = 0.1 if reset_noise is None else reset_noise
        else:
            driven = driven_mocap_bodies(model, mocap)
            found = find_parts(model, parts, agent=driven_bodies(model, driven), floor=ground(model))
            model = pair_with_floor(spec, model, np.flatnonzero(found.geoms == "floor"))
            self.offers_idle_factors = False
        if not model.nu and not len(driven):
            raise ValueError(f"{xml} has no actuators and no mocap body to drive, so there is no action to take.")
        frame_skip = frame_skip or max(round(_STEP_SECONDS / model.opt.timestep), 1)
        self.setup(spec, model, found, frame_skip, Picture(camera, renderer, backgrounds, tuple(hidden)))

        if not self._moving_bodies:
            raise ValueError("markers hides every body that moves.")
        self._reset_noise = reset_noise
        if type(self).advance is MujocoEnv.advance:  # otherwise an action may mean something else
            self.policies = {"default": ExplorePolicy, **self.policies}
        if isinstance(tolerance, dict):
            if not tolerance:
                raise ValueError("tolerance names no body, site or joint, so every state would be the goal.")
            self.tolerance = {self.locator.checked(name): distance for name, distance in tolerance.items()}
        elif tolerance is not None:
            self.tolerance = tolerance

        bounds = unit_bounds(model) if revision == 1 else control_bounds(model, self.starts.samples)
        self._mocap = None
        if len(driven):
            start = self._keyframe(1)[0, self.layout["mocap_pos"]]
            floor = np.flatnonzero(found.geoms == "floor")
            self._mocap = MocapDrive(model, driven, start, self.starts.scene_size, floor)
            bounds = np.vstack([bounds, self._mocap.bounds])
        self.single_action_space = gym.spaces.Box(*bounds.T.astype(np.float32))
        observed = self.observe(self.rest(1), self.variation_space.defaults(1))["observation"]
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, observed.shape[1:], observed.dtype.type)

    def _keyframe(self, count: int) -> np.ndarray:
        """States at the first keyframe, or else at the reference pose."""
        state = self.rest(count)
        if self.model.nkey:
            for name in _KEYFRAME.keys() & self.layout.keys():
                state[:, self.layout[name]] = getattr(self.model, _KEYFRAME[name])[0]
        return state

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self._keyframe(len(seeds))
        rng = Streams(seeds, "start")
        if self._reset_noise is None:
            self.qpos(state)[:] = self.starts.draw(rng)
            if self.model.na:
                self._hold_setpoints(state)
        else:
            self._jitter(state, self._reset_noise, rng)
        return state

    def idle_action(self) -> np.ndarray:
        """Position servos hold the start pose."""
        action = np.array(super().idle_action())
        servos, setpoints = holding_setpoints(self.model, self.qpos(self.state))
        direct = self.model.actuator_dyntype[servos] != int(mjtDyn.mjDYN_INTEGRATOR)
        action[:, self.model.actuator_ctrladr[servos[direct]]] = setpoints[:, direct]
        space: gym.spaces.Box = self.single_action_space  # type: ignore[assignment]
        return action.clip(space.low, space.high)

    def _hold_setpoints(self, state: np.ndarray) -> None:
        """A servo that keeps its setpoint as an activation would otherwise snatch its joint back."""
        servos, setpoints = holding_setpoints(self.model, self.qpos(state))
        stateful = np.isin(self.model.actuator_dyntype[servos], _SETPOINT_DYNAMICS)
        state[:, self.layout["act"].start + self.model.actuator_actadr[servos[stateful]]] = setpoints[:, stateful]

    def _jitter(self, state: np.ndarray, noise: float, rng: Streams) -> None:
        model = self.model
        self.qvel(state)[:] += rng.uniform(-noise, noise, (model.nv,))
        simple = model.jnt_type >= int(mjtJoint.mjJNT_SLIDE)
        low, high = np.where(model.jnt_limited[:, None], model.jnt_range, (-np.inf, np.inf))[simple].T
        columns = model.jnt_qposadr[simple]
        qpos = self.qpos(state)
        qpos[:, columns] = (qpos[:, columns] + rng.uniform(-noise, noise, columns.shape)).clip(low, high)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        """qpos and qvel, then the mocap bodies' positions if actions move any."""
        observed = [state[:, : self.state_sizes[0]]]
        if self._mocap:
            observed.append(state[:, self.layout["mocap_pos"]])
        return {"observation": np.hstack(observed)}

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        if self._mocap is None:
            return super().advance(state, action, factors, active)
        controls, velocities = np.split(action, [self.model.nu], axis=1)
        mocap_pos = self._mocap.moved(state[:, self.layout["mocap_pos"]], velocities, seconds=1 / self.fps)
        return self._stepper.step(state, controls, factors, active, self.forces, mocap_pos)

    @cached_property
    def objects(self) -> tuple[str, ...]:  # type: ignore[override]
        """The places of which one must move in a test: those that are not the agent's, if it can move any."""
        if self._overrides("reached") or type(self).places is not ModelEnv.places:
            return ()
        names = list(self.places(self.rest(1), {}))
        passive = [name for name in names if self.parts.bodies[self.locator.body_of(name)] != "agent"]
        if passive and (isinstance(self.tolerance, Mapping) or self._moves_any(passive, self.tolerance)):
            return tuple(passive)
        return tuple(names)

    def _moves_any(self, names: list[str], distance: float) -> bool:
        """Whether exploring takes one of these places away from where it would be if the agent kept still."""
        ends = []
        for policy in (self.collection_policy(), DoNothingPolicy()):
            trial = self._trial(episodes=_TRIALS)
            policy.set_env(trial)
            policy.reset(trial.seeds)
            active = np.ones(_TRIALS, bool)
            for _ in range(_TRIAL_STEPS):
                info = trial.info() | trial.observation() | {"step_idx": trial.steps}
                trial.step(policy.get_action(info), active)
            ends.append(self.places(trial.state, trial.factors))
        moved = [np.linalg.norm(ends[0][name] - ends[1][name], axis=1) > MOVED * distance for name in names]
        return int(np.any(moved, axis=0).sum()) >= _TRIALS_THAT_MOVE
