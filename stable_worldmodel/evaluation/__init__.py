"""The out-of-distribution benchmark. `evaluator.py` says how its parts fit together."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports

if TYPE_CHECKING:
    from stable_worldmodel.evaluation.commands import compare as compare
    from stable_worldmodel.evaluation.commands import evaluate as evaluate
    from stable_worldmodel.evaluation.commands import testset as testset
    from stable_worldmodel.evaluation.evaluator import OODEvaluator as OODEvaluator
    from stable_worldmodel.evaluation.metrics import Metric as Metric
    from stable_worldmodel.evaluation.results import Results as Results
    from stable_worldmodel.evaluation.rollouts import Rollout as Rollout
    from stable_worldmodel.evaluation.standard import standard_suite as standard_suite
    from stable_worldmodel.evaluation.suite import Scenario as Scenario
    from stable_worldmodel.evaluation.suite import Suite as Suite
    from stable_worldmodel.evaluation.testsets import TestSet as TestSet

__getattr__, __dir__ = exports(
    __name__,
    {
        "evaluator": ["OODEvaluator"],
        "metrics": ["Metric"],
        "rollouts": ["Rollout"],
        "results": ["Results"],
        "suite": ["Suite", "Scenario"],
        "testsets": ["TestSet"],
        "standard": ["standard_suite"],
        "commands": ["evaluate", "testset", "compare"],
    },
)
