"""Shifts: changes to what passes between a policy and an env, or to the env's dynamics."""

from stable_worldmodel.shifts import actions, adversarial, background, camera, dynamics, noise, pixels, sensors  # noqa: F401 (importing registers their modes)
from stable_worldmodel.shifts.base import Perturbation, Severities, Shift, shift_class, shift_modes, within
from stable_worldmodel.shifts.entries import is_image, select_entries, space_of
from stable_worldmodel.shifts.pipeline import Pipeline
from stable_worldmodel.shifts.recording import shift_episodes
from stable_worldmodel.shifts.robust import bind_actor, build_pipeline, make_robust
from stable_worldmodel.shifts.spec import ShiftSpec, as_specs, stored_specs

__all__ = [
    "Perturbation",
    "Pipeline",
    "Severities",
    "Shift",
    "ShiftSpec",
    "as_specs",
    "bind_actor",
    "build_pipeline",
    "is_image",
    "make_robust",
    "select_entries",
    "shift_class",
    "shift_episodes",
    "shift_modes",
    "space_of",
    "standard_modes",
    "stored_specs",
    "within",
]


def standard_modes() -> list[type[Shift]]:
    """The observation shifts that the standard suite and the search try, at the severities in their `standard`."""
    return [
        noise.Gauss,
        noise.Uniform,
        noise.Bias,
        noise.Offset,
        noise.Relative,
        adversarial.Adversarial,
        camera.Blur,
        pixels.Occlusion,
        camera.MotionBlur,
        camera.Fog,
        camera.Jpeg,
    ]
