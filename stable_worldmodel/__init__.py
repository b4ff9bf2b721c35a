"""Collect domain-randomized rollouts, train world models, benchmark them out of distribution."""

from typing import TYPE_CHECKING

from stable_worldmodel import envs as envs  # registers the swm/ ids with Gymnasium
from stable_worldmodel._internal.lazy import exports
from stable_worldmodel._internal.openmp import spin_briefly

if TYPE_CHECKING:
    from stable_worldmodel.evaluation import OODEvaluator as OODEvaluator
    from stable_worldmodel.evaluation import evaluate as evaluate
    from stable_worldmodel.experiment import collect as collect
    from stable_worldmodel.experiment import grid as grid
    from stable_worldmodel.experiment import run as run
    from stable_worldmodel.models import load_model as load_model
    from stable_worldmodel.models import save_model as save_model
    from stable_worldmodel.planning import PlanConfig as PlanConfig
    from stable_worldmodel.planning import WorldModelPolicy as WorldModelPolicy
    from stable_worldmodel.shifts import ShiftSpec as ShiftSpec
    from stable_worldmodel.shifts import bind_actor as bind_actor
    from stable_worldmodel.shifts import build_pipeline as build_pipeline
    from stable_worldmodel.shifts import make_robust as make_robust
    from stable_worldmodel.trainers import adopt as adopt
    from stable_worldmodel.trainers import train as train
    from stable_worldmodel.world import World as World

__version__ = "0.3.0"

spin_briefly()

__getattr__, __dir__ = exports(
    __name__,
    {
        "world": ["World"],
        "shifts": ["ShiftSpec", "make_robust", "build_pipeline", "bind_actor"],
        "trainers": ["train", "adopt"],
        "models": ["load_model", "save_model"],
        "planning": ["PlanConfig", "WorldModelPolicy"],
        "evaluation": ["OODEvaluator", "evaluate"],
        "experiment": ["collect", "run", "grid"],
    },
    modules=("data", "evaluation", "models", "planning", "policy", "shifts", "spaces", "trainers", "wrapper"),
)
