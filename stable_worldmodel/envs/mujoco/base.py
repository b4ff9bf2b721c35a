"""What all MuJoCo envs share: states, factors, stepping, the goal rule and pictures, derived from one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import mujoco
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel.envs.base import Arrays, Diverged, Options
from stable_worldmodel.envs.mujoco.factors.physics import CURATED, PhysicsFactors
from stable_worldmodel.envs.mujoco.factors.space import Fields, ModelSpace
from stable_worldmodel.envs.mujoco.parts import Parts, moving_bodies, pushable
from stable_worldmodel.envs.mujoco.places import Places, joint_positions
from stable_worldmodel.envs.mujoco.starts import Starts
from stable_worldmodel.envs.mujoco.stepping import Stepper, diverged
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting, Snapshot, Visuals
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.envs.views import View
from stable_worldmodel.rendering.segments import Segments
from stable_worldmodel.variation import Constraint, Factors

TOLERANCE = 0.06
"""The default goal tolerance, as a share of the scene's size."""

_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat", "qacc_warmstart", "plugin_state", "plastic")
_JOINT_TOLERANCE = 0.2  # radians


@dataclass(frozen=True)
class Picture:
    """How an env is drawn. `hidden` names the parts that are left out, since they would give a goal away."""

    camera: CameraSetting = None
    renderer: str = DEFAULT_RENDERER
    backgrounds: Path | None = None
    hidden: Sequence[str] = ()


class ModelEnv(Simulator):
    """A subclass calls `setup` with its model, and writes `initial`.

    Attributes:
        layout: where each field of MjData lies in a state. A state begins with qpos and qvel.
        curated: the physics factors that `'all'` stands for; those that the model lacks are skipped.
        looks: the appearance factors that `'all'` stands for besides the colours; None takes the usual ones.
        without: globs of derived factors that this env leaves out.
        unobserved: the entries of qpos that cannot be told from the observation.
    """

    image_shape: tuple[int, int] | None = (64, 64)
    curated: Sequence[str] = CURATED
    looks: Sequence[str] | None = None
    without: Sequence[str] = ()
    unobserved: Sequence[int] = ()
    offers_idle_factors = True  # the suites' lists of factors stay as datasets have recorded them
    picture_arguments = (*Simulator.picture_arguments, "show_target")

    def setup(
        self, spec: mujoco.MjSpec, model: mujoco.MjModel, parts: Parts, frame_skip: int, picture: Picture
    ) -> None:
        """Derive all that follows from the model, which is never written to."""
        self.model = model
        self.parts = parts
        self.frame_skip = frame_skip
        self.fps = 1 / (model.opt.timestep * frame_skip)
        self.bodies = pushable(model)
        self.forces: Arrays = {}
        self.locator = Places(model)

        self._spec = spec
        self._physics_factors = PhysicsFactors(model, parts)
        self._set_picture(picture)

        self._rest = mujoco.MjData(model)
        self.state_sizes = (model.nq + model.nv, 0)
        self.layout: dict[str, slice] = {}
        for name in (*_STATE, "history", "time") if model.nhistory else _STATE:
            self.reserve(name, np.size(getattr(self._rest, name)))
        self.data_layout = dict(self.layout)
        self._stepper = Stepper(model, self.variation_space, self.data_layout, frame_skip)

    def _set_picture(self, picture: Picture) -> None:
        """The renderer decides which appearance factors there are, so this makes the variation space too."""
        self._picture = picture
        self._visuals = visuals = Visuals(
            self._spec,
            self.model,
            self.parts,
            camera=picture.camera,
            renderer=picture.renderer,
            markers=picture.hidden,
            backgrounds=picture.backgrounds,
        )
        self.renderer = visuals.renderer
        self.cameras = visuals.cameras if len(visuals.cameras) > 1 else ()
        self.mask_names = visuals.part_names

        physics = self._physics_factors
        own, own_constraints = self.own_factors()
        left_out = [*self.without, *(f"{part}.{look}" for part in picture.hidden for look in ("color", "texture"))]
        leaves = {
            key: leaf
            for key, leaf in (physics.leaves | visuals.factors | own).items()
            if not any(fnmatchcase(key, pattern) for pattern in left_out)
            if self.offers_idle_factors or key not in physics.idle
        }
        looks = list(visuals.curated)
        if self.looks is not None:
            looks = [*(key for key in looks if key.endswith(".color")), *self.looks]
        self.variation_space: ModelSpace = ModelSpace(
            leaves,
            physics.parameters,
            curated=[*self.curated, *looks, *own],
            constraints=[*visuals.constraints, *own_constraints],
            extras=visuals.extras,
        )

    def use_renderer(self, name: str) -> None:
        if name != self.renderer:
            self._visuals.close()
            self._set_picture(replace(self._picture, renderer=name))

    def own_factors(self) -> tuple[dict[str, spaces.Factor], list[Constraint]]:
        """Factors and constraints of the task's own. Those of kind `start` are drawn at every reset."""
        return {}, []

    # States

    def reserve(self, name: str, size: int) -> None:
        """Add `size` entries to the state."""
        if size:
            short, full = self.state_sizes
            self.layout[name] = slice(full, full + size)
            self.state_sizes = (short, full + size)

    def rest(self, count: int) -> np.ndarray:
        """States at the model's reference pose."""
        state = np.zeros((count, self.state_sizes[-1]))
        for name, entries in self.data_layout.items():
            state[:, entries] = np.ravel(getattr(self._rest, name))
        return state

    def qpos(self, state: np.ndarray) -> np.ndarray:
        return state[:, self.layout["qpos"]]

    def qvel(self, state: np.ndarray) -> np.ndarray:
        return state[:, self.layout["qvel"]]

    def _entries(self, state: np.ndarray, name: str) -> np.ndarray | None:
        return state[:, self.layout[name]] if name in self.layout else None

    def complete(self, given: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self.rest(len(given))
        state[:, : given.shape[1]] = given
        return state

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {"observation": state[:, : self.state_sizes[0]].copy()}

    def describe(self, state: np.ndarray) -> Arrays:
        return {"state": state[:, : self.state_sizes[0]]}

    def positions(self, state: np.ndarray) -> np.ndarray:
        return joint_positions(self.model, self.qpos(state), leaving_out=self.unobserved)

    # Stepping

    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        self.forces = {}
        super().reset(seeds, options, pins)

    def push(self, body: str, force: np.ndarray) -> None:
        self.forces[checks.choose("body", body, self.bodies)] = force

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        return self._stepper.step(state, action, factors, active, self.forces)

    def divergence(self, row: int) -> Diverged:
        return diverged(self.variation_space, self.factors, row, self.seeds[row])

    # Goals

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.model, self.parts)

    @cached_property
    def tolerance(self) -> float | Mapping[str, float]:
        """How near its place in the goal each named body, site or joint must be. One number holds for all bodies."""
        distance = float(f"{TOLERANCE * self.starts.scene_size:.2g}")
        places = self.locator.find(self._moving_bodies, self.starts.samples).values()
        is_hinge = self.model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)
        hinges = [name for name, joint in self.locator.joints.items() if is_hinge[joint]]
        only_turns = max(np.ptp(place, axis=0).max() for place in places) < 2 * distance
        if only_turns and hinges:  # a wheel or a turntable keeps its centre
            return dict.fromkeys(self._moving_bodies, distance) | dict.fromkeys(hinges, _JOINT_TOLERANCE)
        return distance

    @cached_property
    def _moving_bodies(self) -> list[str]:
        moving = moving_bodies(self.model, self.parts) & ~np.isin(self.parts.bodies, self._picture.hidden)
        return [name for name, body in self.locator.bodies.items() if moving[body]]

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        names = self.tolerance if isinstance(self.tolerance, Mapping) else self._moving_bodies
        return self.locator.find(names, self.qpos(state), self._entries(state, "mocap_pos"))

    def locate(self, name: str, state: np.ndarray) -> np.ndarray:
        """(rows, 3): where a body's centre of mass, or a site, is in each state."""
        return self.locator.find([name], self.qpos(state), self._entries(state, "mocap_pos"))[name]

    # Pictures

    def staged(self, state: np.ndarray, fields: Fields) -> Fields:
        """`fields` with whatever part of the model a state holds."""
        return fields

    def _snapshot(self, state: np.ndarray, factors: Factors) -> Snapshot:
        resized = self.variation_space.apply(Fields(self.model, len(state)), factors, ["geometry"])
        return Snapshot(
            qpos=self.qpos(state),
            mocap_pos=self._entries(state, "mocap_pos"),
            mocap_quat=self._entries(state, "mocap_quat"),
            edits=self.staged(state, resized),
        )

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        return self._visuals.render(self._snapshot(state, factors), factors, shape, show_markers=False)

    def render_view(self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View) -> np.ndarray:
        camera = self.cameras.index(view.camera) if view.camera else 0
        if view.kind == "pixels" and not camera:
            return self.render(state, factors, shape)
        draw = {"pixels": self._visuals.render, "depth": self._visuals.depth, "mask": self._visuals.masks}[view.kind]
        return draw(self._snapshot(state, factors), factors, shape, camera=camera, show_markers=False)

    def segments(self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View, cell: int) -> Segments:
        """Goals are places in the world. Without them, how far a tracked agent has come is of no use to a model."""
        camera = self.cameras.index(view.camera) if view.camera else 0
        snapshot = self._snapshot(state, factors)
        return self._visuals.segments(snapshot, factors, shape, camera, cell, in_world=self.has_goal)

    def close(self) -> None:
        self._stepper.close()
        self._visuals.close()
