"""The out-of-distribution benchmark: suites, frozen test sets, measures, statistics and reports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stable_worldmodel.evaluation.commands import compare as compare
    from stable_worldmodel.evaluation.commands import evaluate as evaluate
    from stable_worldmodel.evaluation.evaluator import OODEvaluator as OODEvaluator
    from stable_worldmodel.evaluation.suite import Suite as Suite

# Loaded on first use, so that suites and test sets cost no torch.
_HOMES = {
    "OODEvaluator": "evaluator",
    "Suite": "suite",
    "Scenario": "suite",
    "TestSet": "testsets",
    "standard_suite": "standard",
    "evaluate": "commands",
    "testset": "commands",
    "compare": "commands",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
