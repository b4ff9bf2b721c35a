"""A planner's three parts, and how they are made from a model's settings and a user's."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.registry import Registry
from stable_worldmodel._internal.settings import Count, annotations_of, between, check_fields, convert
from stable_worldmodel.models import WorldModel
from stable_worldmodel.planning import gradient, sampling
from stable_worldmodel.planning.base import NoSolver, Solver
from stable_worldmodel.planning.objectives import GoalObjective, Objective, RewardObjective

Blocks = Annotated[int, between(1, 1000)]

SOLVERS: Registry[type[Solver]] = Registry("solver", base=Solver)
SOLVERS.add("cem", sampling.CEMSolver)
SOLVERS.add("icem", sampling.ICEMSolver)
SOLVERS.add("mppi", sampling.MPPISolver)
SOLVERS.add("predictive_sampling", sampling.PredictiveSamplingSolver)
SOLVERS.add("categorical_cem", sampling.CategoricalCEMSolver)
SOLVERS.add("gradient", gradient.GradientSolver)
SOLVERS.add("pgd", gradient.PGDSolver)
SOLVERS.add("lagrangian", gradient.LagrangianSolver)
SOLVERS.add("none", NoSolver)

_LIGHT_CEM = {"num_samples": 128, "n_steps": 4, "topk": 16, "noise_beta": 1.0, "n_elite_keep": 1, "return_mean": False}
"""For a model whose `plan` says nothing else."""

_REWARD_HORIZON = 10


@dataclass(frozen=True)
class PlanConfig:
    """Lengths are in action blocks.

    Attributes:
        horizon: how far a plan reaches.
        receding_horizon: how much of it is carried out before the next.
        history_len: the model's own; if given, it must match.
        action_block: env steps per block, the model's frameskip; if given, it must match.
        warm_start: start each plan from what is left of the last.
        propose: also start from the model's own proposals, if it makes any.
    """

    horizon: Blocks = 5
    receding_horizon: Blocks = 1
    history_len: Count | None = None
    action_block: Count | None = None
    warm_start: bool = True
    propose: bool = True

    def __post_init__(self) -> None:
        check_fields(self)
        if self.receding_horizon > self.horizon:
            raise ValueError(f"receding_horizon must be from 1 to {self.horizon}, not {self.receding_horizon}.")


@dataclass(frozen=True)
class Planner:
    solver: Solver
    config: PlanConfig
    objective: Objective

    def searches(self, model: WorldModel) -> bool:
        """False if the model's first proposal is carried out as it is."""
        return model.predicts and not isinstance(self.solver, NoSolver)

    def require_fit(self, model: WorldModel) -> None:
        spec = model.spec
        if self.searches(model) and self.solver.discrete != spec.discrete:
            fitting = [name for name, solver in SOLVERS.items() if solver.discrete == spec.discrete]
            actions = "discrete" if spec.discrete else "continuous"
            raise ValueError(f"The model's actions are {actions}; the solvers for those are {', '.join(fitting)}.")
        for name, trained in (("history_len", model.history), ("action_block", spec.frameskip)):
            given = getattr(self.config, name)
            if given not in (None, trained):
                raise ValueError(f"The model was trained with {name}={trained}, not {given}.")
        is_temporal = isinstance(self.objective, GoalObjective) and self.objective.cost == "temporal"
        if is_temporal and "temporal" not in model.heads:
            raise ValueError("The temporal cost needs a model trained with heads=[temporal].")
        if not self.searches(model) and not spec.has_goal:
            raise ValueError(f"Without a search, {type(model).__name__} can only act towards goals; its env has none.")
        if not self.searches(model) and not model.proposes:
            raise ValueError("Planning without a solver needs a model that proposes, as with heads=[proposal].")


def planner_for(
    model: WorldModel,
    solver: Solver | str | None,
    config: PlanConfig | None,
    objective: Objective | None,
    settings: Mapping[str, Any],
) -> Planner:
    """A part that is not given as an object is made from the model's own settings, overruled by `settings`."""
    usual = _usual_settings(model)
    usual_solver = SOLVERS.find(usual.get("solver", "cem"))
    asks_for_a_search = not {str(name).casefold() for name in settings}.isdisjoint(_field_names(sampling.CEMSolver))
    if usual_solver is NoSolver and model.predicts and asks_for_a_search:
        usual_solver = sampling.CEMSolver
    if model.spec.discrete and not usual_solver.discrete and usual_solver is not NoSolver:
        usual_solver = sampling.CategoricalCEMSolver
    solver_kind = type(solver) if isinstance(solver, Solver) else usual_solver
    if solver is not None and not isinstance(solver, Solver):
        solver_kind = SOLVERS.find(solver)
    objective_kind: type[Objective] = GoalObjective if model.spec.has_goal else RewardObjective

    is_given = {solver_kind: isinstance(solver, Solver), PlanConfig: config, objective_kind: objective}
    allowed = [name for kind, given in is_given.items() if not given for name in _field_names(kind)]
    settings = checks.entries("planner setting", settings, allowed)

    if not isinstance(solver, Solver):
        # Settings tuned for one solver would misconfigure another.
        solver = _made(solver_kind, usual if solver_kind is usual_solver else {}, settings)
    planner = Planner(
        solver=solver,
        config=config or _made(PlanConfig, usual, settings),
        objective=objective or _made(objective_kind, usual, settings),
    )
    planner.require_fit(model)
    return planner


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise for an unknown or ill-typed planner setting, as far as that can be told without a model."""
    solver = settings.get("solver")
    solvers: list[type] = list(SOLVERS.values()) if solver is None else []
    if solver is not None and not isinstance(solver, Solver):
        solvers = [SOLVERS.find(solver)]
    types: dict[str, Any] = {}
    for kind in (*solvers, PlanConfig, GoalObjective, RewardObjective):
        types |= annotations_of(kind)
    flat = {name: value for name, value in settings.items() if name != "solver"}
    for name, value in checks.entries("planner setting", flat, types).items():
        convert(name, value, types[name])


def _usual_settings(model: WorldModel) -> dict[str, Any]:
    horizon = {} if model.spec.has_goal else {"horizon": _REWARD_HORIZON}
    own = model.plan if model.card.plan is None else model.card.plan
    return {**_LIGHT_CEM, **horizon, **own}


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _made[Part](kind: type[Part], usual: Mapping[str, Any], settings: Mapping[str, Any]) -> Part:
    chosen = {**usual, **settings}
    return kind(**{name: chosen[name] for name in _field_names(kind) if name in chosen})
