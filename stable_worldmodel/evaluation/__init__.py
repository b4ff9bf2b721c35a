"""The out-of-distribution benchmark: suites, frozen test sets, measures, statistics and reports."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports

if TYPE_CHECKING:
    from stable_worldmodel.evaluation.commands import compare as compare
    from stable_worldmodel.evaluation.commands import evaluate as evaluate
    from stable_worldmodel.evaluation.commands import testset as testset
    from stable_worldmodel.evaluation.evaluator import OODEvaluator as OODEvaluator
    from stable_worldmodel.evaluation.standard import standard_suite as standard_suite
    from stable_worldmodel.evaluation.suite import Scenario as Scenario
    from stable_worldmodel.evaluation.suite import Suite as Suite
    from stable_worldmodel.evaluation.testsets import TestSet as TestSet

__getattr__, __dir__ = exports(
    __name__,
    {
        "evaluator": ["OODEvaluator"],
        "suite": ["Suite", "Scenario"],
        "testsets": ["TestSet"],
        "standard": ["standard_suite"],
        "commands": ["evaluate", "testset", "compare"],
    },
)
