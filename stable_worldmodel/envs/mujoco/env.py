"""Any MuJoCo model as a Simulator."""

import os
import threading
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from mujoco import mjtJoint
from mujoco.batch import Batch, SimulationError

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.parallel import spare_cores
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.base import Arrays, Options, Outcome, Simulator
from stable_worldmodel.envs.mujoco.dynamics import PHYSICAL, physics_factors, physics_fields
from stable_worldmodel.envs.mujoco.looks import appearance_factors, sky_color
from stable_worldmodel.envs.mujoco.opengl import OpenGL
from stable_worldmodel.envs.mujoco.parts import find_parts, pushable
from stable_worldmodel.envs.mujoco.quiet import quiet
from stable_worldmodel.envs.mujoco.raytracer import RayTracer
from stable_worldmodel.envs.mujoco.space import Fields, ModelSpace
from stable_worldmodel.envs.mujoco.stage import Stage
from stable_worldmodel.variation import Constraint, Factors, take

RENDERERS: dict[str, Any] = {"warp": RayTracer, "opengl": OpenGL}
FAILURES = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]

_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat", "qacc_warmstart", "plugin_state", "plastic")
_KEYFRAME = {
    "qpos": "key_qpos",
    "qvel": "key_qvel",
    "act": "key_act",
    "mocap_pos": "key_mpos",
    "mocap_quat": "key_mquat",
}
_LOOKS = ("floor.texture", "light.intensity", "camera.angle_delta")
_ROWS_PER_DRAW = 512
_ROWS_PER_THREAD = 16
_INHERITED: list[Any] = []  # batches from before a fork; freeing one would wait for threads that are not there


class Diverged(ValueError):
    """A simulation became unstable, usually under an extreme factor."""


def diverged(space: spaces.Dict, factors: Factors, row: int, seed: object) -> Diverged:
    changed = {
        key: factors[key][row].tolist()
        for key, leaf in space.leaves.items()
        if leaf.kind in PHYSICAL and (factors[key][row] != leaf.init_value).any()
    }
    return Diverged(
        f"The simulation diverged in the episode with seed {seed}, under {changed or 'default physics'}. "
        "Use milder factors, actions or pushes."
    )


class MujocoEnv(Simulator):
    """A model from an MJCF file: it observes (qpos, qvel), starts near its first keyframe and has no reward.

    A subclass adds a task by overriding `initial`, `observe` and `score`.

    Args:
        xml: the file.
        frame_skip: physics steps per env step; by default as many as make 50 ms.
        camera: a camera's name or number, or a mapping with `lookat`, `distance`, `azimuth` and `elevation`.
        renderer: `warp` or `opengl`.
        parts: names of bodies, geoms or sites (globs too) for each part that should have factors of its own.
        reset_noise: the largest offset of each start velocity and joint position.

    Attributes:
        layout: where each field of MjData lies in a state. A state begins with qpos and qvel.
        curated: the physics factors that `'all'` stands for; those that the model lacks are skipped.
        without: globs of derived factors that this env leaves out.
        unobserved: the entries of qpos that cannot be told from the observation.
    """

    image_shape: tuple[int, int] | None = (64, 64)
    curated: Sequence[str] = ("agent.mass", "agent.damping", "agent.strength", "floor.friction", "gravity.z")
    looks: Sequence[str] = _LOOKS
    without: Sequence[str] = ()
    unobserved: Sequence[int] = ()

    def __init__(
        self,
        xml: str | Path,
        frame_skip: int | None = None,
        camera: Any = None,
        renderer: str = "warp",
        parts: Mapping[str, Any] | None = None,
        reset_noise: float = 0.1,
    ) -> None:
        if not Path(xml).is_file():
            raise ValueError(f"There is no MJCF file {xml}.")
        with quiet():
            spec = mujoco.MjSpec.from_file(str(xml))
            spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)  # no state holds what sleeps
            model = spec.compile()
        if not model.nu:
            raise ValueError(f"{xml} has no actuators, so there is no action to take.")
        self._noise = checks.number("reset_noise", reset_noise, low=0)
        skip = max(round(0.05 / model.opt.timestep), 1) if frame_skip is None else frame_skip
        self.setup(spec, model, skip, camera, renderer, parts or {})
        bounds = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1, 1))
        self.single_action_space = gym.spaces.Box(*bounds.T.astype(np.float32))
        observed = self.observe(self.rest(1), self.variation_space.defaults(1))["observation"]
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, observed.shape[1:], observed.dtype.type)

    def setup(
        self,
        spec: mujoco.MjSpec,
        model: mujoco.MjModel,
        frame_skip: int,
        camera: Any,
        renderer: str,
        parts: Mapping[str, Any],
    ) -> None:
        """Derive all that follows from the model, which is never written to."""
        if not model.nv:
            raise ValueError("The model has no joints, so nothing in it can move.")
        self.model, self.frame_skip = model, checks.whole("frame_skip", frame_skip, 1, 100_000)
        self.fps = 1 / (model.opt.timestep * self.frame_skip)
        self._renderer_class = RENDERERS[checks.choose("renderer", renderer, RENDERERS)]
        self.renderer, self._renderers = self._renderer_class.name, dict[tuple[int, int], Any]()
        self.bodies = pushable(model)
        self.forces: Arrays = {}
        self._batch: tuple[Factors, int, Batch] | None = None
        self._drawing = threading.Lock()

        found = find_parts(model, parts)
        with quiet():
            self._stage = Stage(spec, model, camera)
        self._sky = sky_color(self._stage.model)
        physics, parameters = physics_factors(model, found.body_groups())
        looks, constraints = appearance_factors(self._stage, found)
        own, rules = self.own_factors()
        leaves = {
            key: leaf
            for key, leaf in (physics | looks | own).items()
            if not any(fnmatchcase(key, pattern) for pattern in self.without)
        }
        wanted = [*self.curated, *(key for key in looks if key.endswith(".color")), *self.looks, *own]
        self.variation_space: ModelSpace = ModelSpace(
            leaves,
            parameters,
            constraints=[rule for rule in constraints + rules if leaves.keys() >= set(rule.keys)],
            always=[key for key, leaf in own.items() if leaf.kind == "start"],
            curated=[key for key in wanted if key in leaves],
        )

        self._rest, self.state_sizes = mujoco.MjData(model), (model.nq + model.nv, 0)
        self.layout: dict[str, slice] = {}
        for name in (*_STATE, "history", "time") if model.nhistory else _STATE:
            self.reserve(name, np.size(getattr(self._rest, name)))
        self._in_data = list(self.layout)

    def own_factors(self) -> tuple[dict[str, spaces.Factor], list[Constraint]]:
        """Factors and constraints of the task's own. Those of kind `start` are drawn at every reset."""
        return {}, []

    def reserve(self, name: str, size: int) -> None:
        """Add `size` entries to the state."""
        if size:
            short, full = self.state_sizes
            self.layout[name], self.state_sizes = slice(full, full + size), (short, full + size)

    def rest(self, count: int) -> np.ndarray:
        """States at the model's reference pose."""
        state = np.zeros((count, self.state_sizes[-1]))
        for name in self._in_data:
            state[:, self.layout[name]] = np.ravel(getattr(self._rest, name))
        return state

    def qpos(self, state: np.ndarray) -> np.ndarray:
        return state[:, self.layout["qpos"]]

    def qvel(self, state: np.ndarray) -> np.ndarray:
        return state[:, self.layout["qvel"]]

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        model, state, rng = self.model, self.rest(len(seeds)), Streams(seeds, "start")
        qpos, qvel = self.qpos(state), self.qvel(state)
        if model.nkey:
            for name, stored in _KEYFRAME.items():
                state[:, self.layout.get(name, slice(0))] = getattr(model, stored)[0]
        qvel += rng.uniform(-self._noise, self._noise, (model.nv,))
        simple = model.jnt_type >= int(mjtJoint.mjJNT_SLIDE)
        bounds = np.where(model.jnt_limited[:, None], model.jnt_range, (-np.inf, np.inf))[simple].T
        columns = model.jnt_qposadr[simple]
        qpos[:, columns] = (qpos[:, columns] + rng.uniform(-self._noise, self._noise, columns.shape)).clip(*bounds)
        return state

    def complete(self, given: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self.rest(len(given))
        state[:, : given.shape[1]] = given
        return state

    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        self.forces = {}
        super().reset(seeds, options, pins)

    def push(self, body: str, force: np.ndarray) -> None:
        self.forces[checks.choose("body", body, self.bodies)] = force

    def divergence(self, factors: Factors, row: int) -> Diverged:
        current = factors is getattr(self, "factors", None)
        return diverged(self.variation_space, factors, row, self.seeds[row] if current else f"of row {row}")

    def _drop_batch(self) -> None:
        if self._batch and self._batch[1] != os.getpid():
            _INHERITED.append(self._batch)
        self._batch = None

    def _simulations(self, factors: Factors) -> Batch:
        if self._batch is None or self._batch[0] is not factors or self._batch[1] != os.getpid():
            self._drop_batch()
            fields = physics_fields(self.variation_space, self.model, factors)
            count = len(fields.changed)
            batch = Batch(self.model, count, max(min(spare_cores(), count // _ROWS_PER_THREAD), 1))
            for name, values in fields.items():
                batch.expand(name)[:] = values
            if fields:
                batch.set_const(np.flatnonzero(fields.changed))
            self._batch = factors, os.getpid(), batch
        return self._batch[2]

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        batch, after = self._simulations(factors), state.copy()
        live = {name: batch.bind(name) for name in self._in_data}
        for name, values in live.items():
            values[:] = state[:, self.layout[name]].reshape(values.shape)
        batch.ctrl, batch.xfrc_applied, batch.warning[:] = action, 0, 0
        for body, force in self.forces.items():
            batch.xfrc_applied[:, self.model.body(body).id, :3] = force
        try:
            batch.step(np.flatnonzero(active), self.frame_skip)
        except SimulationError as error:
            raise self.divergence(factors, error.ids[0]) from error
        for name, values in live.items():
            after[:, self.layout[name]] = values.reshape(len(state), -1)
        # MuJoCo resets a simulation that blows up, but only at the start of its next substep.
        unstable = batch.warning[:, FAILURES].any((1, 2)) | ~(np.abs(after) < mujoco.mjMAXVAL).all(1)
        if (unstable & active).any():
            raise self.divergence(factors, int((unstable & active).argmax()))
        return after

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"observation": state[:, : self.state_sizes[0]].copy()}

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        return Outcome(np.zeros(len(before)), np.zeros(len(before), bool))

    def describe(self, state: np.ndarray) -> Arrays:
        return {"state": state[:, : self.state_sizes[0]]}

    def positions(self, state: np.ndarray) -> np.ndarray:
        """Translations in metres, hinges as (cos, sin), and free rotations as the body's view of up."""
        qpos, columns = self.qpos(state), []
        for kind, at in zip(self.model.jnt_type, self.model.jnt_qposadr, strict=True):
            moves = {int(mjtJoint.mjJNT_FREE): 3, int(mjtJoint.mjJNT_SLIDE): 1}.get(kind, 0)
            columns += [qpos[:, i] for i in range(at, at + moves) if i not in self.unobserved]
            if kind == int(mjtJoint.mjJNT_HINGE):
                columns += [np.cos(qpos[:, at]), np.sin(qpos[:, at])]
            elif moves != 1:
                w, x, y, z = qpos[:, at + moves : at + moves + 4].T
                columns += [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)]
        return np.column_stack(columns)

    def staged(self, state: np.ndarray, fields: Fields) -> Fields:
        """`fields` with whatever part of the model a state holds."""
        return fields

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        frames = np.empty((len(state), *shape, 3), np.uint8)
        with self._drawing:
            if (shape := (shape[0], shape[1])) not in self._renderers:
                self._renderers[shape] = self._renderer_class(self._stage, shape)
            for first in range(0, len(state), _ROWS_PER_DRAW):
                rows = slice(first, first + _ROWS_PER_DRAW)
                self._draw(state[rows], take(factors, rows), self._renderers[shape], frames[rows])
        return frames

    def _draw(self, state: np.ndarray, factors: Factors, renderer: Any, frames: np.ndarray) -> None:
        space, stage = self.variation_space, self._stage
        pose = {name: state[:, at] for name, at in self.layout.items() if name in ("qpos", "mocap_pos", "mocap_quat")}
        edits = self.staged(state, space.apply(Fields(self.model, len(state)), factors, ["geometry"]))
        fields = space.apply(stage.poses(pose, edits), factors, ["appearance"])
        fields["light_xdir"][:, stage.headlight] = -fields["cam_xmat"][:, stage.camera, 2::3]
        color = factors.get("background.color", self._sky)
        sky = np.rint(color * factors["light.intensity"][:, None]).clip(0, 255).astype(np.uint8)
        renderer.draw(pose, fields, sky, (sky == self._sky).all(1), frames)

    def close(self) -> None:
        self._drop_batch()
        while self._renderers:
            self._renderers.popitem()[1].close()
