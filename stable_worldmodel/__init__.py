"""Collect domain-randomized rollouts, train world models, benchmark them out of distribution."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stable_worldmodel import envs as envs  # registers the swm/ ids with Gymnasium

if TYPE_CHECKING:
    from stable_worldmodel.evaluation import OODEvaluator as OODEvaluator
    from stable_worldmodel.experiment import run as run
    from stable_worldmodel.models import load_model as load_model
    from stable_worldmodel.planning import PlanConfig as PlanConfig
    from stable_worldmodel.planning import WorldModelPolicy as WorldModelPolicy
    from stable_worldmodel.shifts import ShiftSpec as ShiftSpec
    from stable_worldmodel.shifts import make_robust as make_robust
    from stable_worldmodel.trainers import train as train
    from stable_worldmodel.world import World as World
    from stable_worldmodel.world import collect as collect

__version__ = "0.1.0"

# Loaded on first use, so that importing the package costs neither torch nor numba.
_MODULES = ("data", "evaluation", "models", "planning", "policy", "shifts", "spaces", "trainers", "wrapper")
_HOMES = {
    "World": "world",
    "collect": "world",
    "ShiftSpec": "shifts",
    "make_robust": "shifts",
    "build_pipeline": "shifts",
    "bind_actor": "shifts",
    "train": "trainers",
    "load_model": "models",
    "PlanConfig": "planning",
    "WorldModelPolicy": "planning",
    "OODEvaluator": "evaluation",
    "evaluate": "evaluation",
    "run": "experiment",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["envs", *_MODULES, *_HOMES]
