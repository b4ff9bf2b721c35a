"""Planning with a world model: solvers, objectives and the MPC policy."""

from stable_worldmodel.planning.base import Solver
from stable_worldmodel.planning.gradient import GradientSolver, LagrangianSolver, PGDSolver
from stable_worldmodel.planning.mpc import WorldModelPolicy, check_plan
from stable_worldmodel.planning.objectives import GoalObjective, RewardObjective
from stable_worldmodel.planning.oracle import SimulatorModel, ceiling_policy
from stable_worldmodel.planning.planner import SOLVERS, PlanConfig
from stable_worldmodel.planning.sampling import (
    CategoricalCEMSolver,
    CEMSolver,
    ICEMSolver,
    MPPISolver,
    PredictiveSamplingSolver,
)

__all__ = [
    "SOLVERS",
    "CEMSolver",
    "CategoricalCEMSolver",
    "GoalObjective",
    "GradientSolver",
    "ICEMSolver",
    "LagrangianSolver",
    "MPPISolver",
    "PGDSolver",
    "PlanConfig",
    "PredictiveSamplingSolver",
    "RewardObjective",
    "SimulatorModel",
    "Solver",
    "WorldModelPolicy",
    "ceiling_policy",
    "check_plan",
]
