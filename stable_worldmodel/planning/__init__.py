"""Planning with a world model: solvers, objectives and the MPC policy."""

from stable_worldmodel.planning.gradient import GradientSolver, LagrangianSolver
from stable_worldmodel.planning.mpc import SOLVERS, PlanConfig, WorldModelPolicy
from stable_worldmodel.planning.objectives import GoalObjective, RewardObjective
from stable_worldmodel.planning.oracle import SimulatorModel
from stable_worldmodel.planning.sampling import (
    CategoricalCEMSolver,
    CEMSolver,
    ICEMSolver,
    MPPISolver,
    PredictiveSamplingSolver,
    Solver,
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
    "PlanConfig",
    "PredictiveSamplingSolver",
    "RewardObjective",
    "SimulatorModel",
    "Solver",
    "WorldModelPolicy",
]
