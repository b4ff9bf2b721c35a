"""Shifts: changes to what passes between a policy and an env, or to the env's dynamics."""

from stable_worldmodel.shifts import actions, adversarial, background, dynamics, noise, pixels, sensors  # noqa: F401 (modes)
from stable_worldmodel.shifts.base import MODES, Perturbation, Shift, ShiftSpec, as_specs, within
from stable_worldmodel.shifts.pipeline import Pipeline
from stable_worldmodel.shifts.recording import shift_episodes
from stable_worldmodel.shifts.robust import bind_actor, build_pipeline, make_robust

__all__ = [
    "MODES",
    "Perturbation",
    "Pipeline",
    "Shift",
    "ShiftSpec",
    "as_specs",
    "bind_actor",
    "build_pipeline",
    "make_robust",
    "shift_episodes",
    "within",
]
