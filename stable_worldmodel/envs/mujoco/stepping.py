"""Stepping many states of one model at once, each under its own physics."""

import os
from collections.abc import Mapping

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from stable_worldmodel._internal.parallel import spare_cores
from stable_worldmodel.envs.base import Diverged
from stable_worldmodel.envs.mujoco.factors.space import ModelSpace
from stable_worldmodel.envs.mujoco.factors.tuning import PHYSICAL, physics_fields
from stable_worldmodel.variation import Factors

FAILURES = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]
"""The warnings with which MuJoCo resets a simulation that has blown up."""

_ROWS_PER_THREAD = 16
_INHERITED: list[Batch] = []  # batches from before a fork; freeing one would wait for threads that are not there


def blown_up(states: np.ndarray) -> np.ndarray:
    """MuJoCo would warn of these states only at the start of their next substep."""
    return ~(np.abs(states) < mujoco.mjMAXVAL).all(axis=-1)


def diverged(space: ModelSpace, factors: Factors, row: int, seed: object) -> Diverged:
    changed = {
        key: factors[key][row].tolist()
        for key, leaf in space.leaves.items()
        if leaf.kind in PHYSICAL and (factors[key][row] != leaf.init_value).any()
    }
    return Diverged(
        f"The simulation diverged in the episode with seed {seed}, under {changed or 'default physics'}. "
        "Use milder factors, actions or pushes."
    )


class Stepper:
    """Holds the simulations of the factors that it last stepped under.

    Args:
        layout: where each field of MjData lies in a state.
    """

    def __init__(self, model: mujoco.MjModel, space: ModelSpace, layout: Mapping[str, slice], substeps: int) -> None:
        self._model = model
        self._space = space
        self._layout = layout
        self._substeps = substeps
        self._batch: Batch | None = None
        self._factors: Factors = {}
        self._process = os.getpid()

    def step(
        self,
        state: np.ndarray,
        controls: np.ndarray,
        factors: Factors,
        active: np.ndarray,
        forces: Mapping[str, np.ndarray],
        mocap_pos: np.ndarray | None = None,
    ) -> np.ndarray:
        """The next states, with NaN in the rows that diverged.

        Args:
            forces: by body, (rows, 3) newtons.
            mocap_pos: where the mocap bodies glide to during the step.
        """
        batch = self._simulations(factors)
        live = {name: batch.bind(name) for name in self._layout}
        for name, values in live.items():
            values[:] = state[:, self._layout[name]].reshape(values.shape)
        batch.ctrl = controls
        batch.xfrc_applied = 0
        batch.warning[:] = 0
        for body, force in forces.items():
            batch.xfrc_applied[:, self._model.body(body).id, :3] = force

        unstable = np.zeros(len(state), bool)
        if mocap_pos is None:
            unstable[_failures(batch, active, self._substeps)] = True
        else:
            path = np.linspace(state[:, self._layout["mocap_pos"]], mocap_pos, self._substeps + 1)
            for waypoint in path[1:]:
                batch.mocap_pos = waypoint.reshape(len(state), -1, 3)
                unstable[_failures(batch, active, 1)] = True

        after = state.copy()
        for name, values in live.items():
            after[:, self._layout[name]] = values.reshape(len(state), -1)
        if mocap_pos is not None:
            after[:, self._layout["mocap_pos"]] = mocap_pos
        unstable |= batch.warning[:, FAILURES].any(axis=(1, 2)) | blown_up(after)
        after[unstable & active] = np.nan
        return after

    def _simulations(self, factors: Factors) -> Batch:
        if self._batch is not None and self._factors is factors and self._process == os.getpid():
            return self._batch
        self.close()
        fields = physics_fields(self._space, self._model, factors)
        count = len(fields.changed)
        threads = max(min(spare_cores(), count // _ROWS_PER_THREAD), 1)
        batch = Batch(self._model, count, threads)
        for name, values in fields.items():
            batch.expand(name)[:] = values
        if fields:
            batch.set_const(np.flatnonzero(fields.changed))
        self._batch = batch
        self._factors = factors
        self._process = os.getpid()
        return batch

    def close(self) -> None:
        if self._batch is not None and self._process != os.getpid():
            _INHERITED.append(self._batch)
        self._batch = None


def _failures(batch: Batch, active: np.ndarray, substeps: int) -> np.ndarray:
    """Step the active rows; returns those in which MuJoCo raised an error."""
    try:
        batch.step(np.flatnonzero(active), substeps)
    except SimulationError as error:
        return error.ids
    return np.zeros(0, int)
