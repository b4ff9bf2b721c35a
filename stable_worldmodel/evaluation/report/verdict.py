"""What results show, in sentences that say no more than the evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.comparison import Method, shared_scenario_names
from stable_worldmodel.evaluation.metrics import MetricInfo
from stable_worldmodel.evaluation.report.tables import FLOORS, cell, number
from stable_worldmodel.evaluation.results import FEW_EPISODES, Results, ScenarioResult
from stable_worldmodel.evaluation.statistics import Estimate

_NOTABLE_LOSS = 0.2  # of the nominal score
_NOTABLE_ERROR_GROWTH = 2.0


@dataclass(frozen=True)
class Statement:
    """A sentence, and the scenarios that it goes on to name."""

    text: str
    scenarios: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.scenarios:
            return self.text
        more = f"; and {len(self.scenarios) - 5} more" if len(self.scenarios) > 5 else ""
        return f"{self.text} {'; '.join(self.scenarios[:5])}{more}."


@dataclass(frozen=True)
class Weakness:
    """A scenario that is measurably worse than nominal.

    Attributes:
        caveat: says so where that holds only for single runs, and not for the method.
    """

    scenario: ScenarioResult
    score: Estimate
    change: Estimate
    caveat: str


@dataclass(frozen=True)
class Verdict:
    """Attributes: `weaknesses` has the worst first; `cautions` say what else the reader must know."""

    headline: str
    weaknesses: list[Weakness]
    cautions: list[Statement]

    def lines(self) -> list[str]:
        headline = Statement(self.headline, [weakness.scenario.name for weakness in self.weaknesses])
        return [str(statement) for statement in (headline, *self.cautions)]


def verdict(method: Method) -> Verdict:
    score = method.first.metric(method.first.score)
    scenarios = [one for one in method.first.scenarios[1:] if method.values(one.name, score) is not None]
    found = [_weakness(method, scenario, score) for scenario in scenarios]
    weaknesses = sorted((each for each in found if each), key=lambda each: score.sign * each.change.mean)
    weak = {weakness.scenario.name for weakness in weaknesses}
    others = [one for one in scenarios if one.name not in weak and not method.first.has_too_few(one)]
    unsettled = [one.name for one in others if _may_hide_a_loss(method, one.name, score)]

    cautions = [*_about_nominal(method, score), *_about_prediction(method, weak), *_about_episodes(method)]
    in_single_runs = [weakness.scenario.name for weakness in weaknesses if weakness.caveat]
    if in_single_runs:
        text = "Single runs are worse, but there are too few training seeds to say it of the method, in:"
        cautions.append(Statement(text, in_single_runs))
    hard = [weakness.scenario.name for weakness in weaknesses if _ceiling_falls(method.first, weakness.scenario, score)]
    if hard:
        cautions.append(Statement("The planner does worse on the true simulator too in:", hard))
    if unsettled:
        shortage = "too few training seeds or too few episodes" if len(method.runs) > 1 else "too few episodes"
        text = f"There are {shortage} to rule out the loss of a fifth of the nominal score in:"
        cautions.append(Statement(text, unsettled))

    title = score.title.lower()
    if not scenarios:
        headline = "Only the nominal scenario was tested."
    elif weaknesses:
        headline = f"{score.title} is measurably worse than nominal in {len(weaknesses)} of {len(scenarios)} scenarios:"
    elif not _beats_floors(method.first, score):
        headline = f"The scenarios cannot be judged by {title}."
    elif unsettled or len(others) < len(scenarios):
        headline = f"The evidence is too thin to say whether {title} holds up."
    else:
        headline = f"{score.title} holds up in every scenario: each keeps at least four fifths of the nominal score."
    return Verdict(headline, weaknesses, cautions)


def _weakness(method: Method, scenario: ScenarioResult, score: MetricInfo) -> Weakness | None:
    estimate = method.estimate(scenario.name, score)
    change = method.change(scenario.name, score)
    if estimate is None or change is None:
        return None
    if change.lies_below_zero(score.sign):
        return Weakness(scenario, estimate, change, caveat="")
    changes = [Method(method.label, [run]).change(scenario.name, score) for run in method.runs]
    worse = [each for each in changes if each and each.lies_below_zero(score.sign)]
    if not worse:
        return None
    caveat = f"worse in {len(worse)} of {len(changes)} runs; too few seeds to say it of the method"
    return Weakness(scenario, estimate, change, caveat)


def _ceiling_falls(results: Results, scenario: ScenarioResult, score: MetricInfo) -> bool:
    record = f"ceiling.{score.record}"
    if record not in scenario.records:
        return False
    change = statistics.difference(scenario.values(record), results.nominal.values(record), score.is_rate)
    return change is not None and change.lies_below_zero(score.sign)


def _may_hide_a_loss(method: Method, name: str, score: MetricInfo) -> bool:
    nominal = method.estimate(method.first.nominal.name, score)
    change = method.change(name, score)
    if nominal is None or change is None:
        return True
    greatest_loss = max(-score.sign * change.low, -score.sign * change.high)
    at_stake = nominal.mean
    if not score.is_rate and score.direction == "higher":  # its zero means nothing, so it counts from its floor
        floors = [each.get(score.name) for each in method.first.nominal.floors.values()]
        at_stake -= min((floor.mean for floor in floors if floor), default=0.0)
    return greatest_loss > _NOTABLE_LOSS * abs(at_stake)


def _floors_not_beaten(scenario: ScenarioResult, metric: MetricInfo) -> list[str]:
    unbeaten = []
    for floor in FLOORS:
        if f"{floor}.{metric.record}" in scenario.records:
            floor_values = scenario.values(f"{floor}.{metric.record}")
            shortfall = statistics.difference(floor_values, scenario.values(metric.record), metric.is_rate)
            if shortfall is None or not shortfall.lies_below_zero(metric.sign):
                unbeaten.append(floor)
    return unbeaten


def _beats_floors(results: Results, score: MetricInfo) -> bool:
    return not _floors_not_beaten(results.nominal, score)


def _about_nominal(method: Method, score: MetricInfo) -> Iterator[Statement]:
    for index, run in enumerate(method.runs, 1):
        who = f"The model of run {index}" if len(method.runs) > 1 else "The model" if run.model.model else "The policy"
        collapsed = (run.model.health or {}).get("collapsed")
        if collapsed:
            yield Statement(f"{who} has collapsed: {'; '.join(collapsed)}.")
        unbeaten = _floors_not_beaten(run.nominal, score)
        if unbeaten:
            floor = FLOORS[unbeaten[0]].meaning.lower().removesuffix(".")
            yield Statement(
                f"{who} is not measurably better than {floor}, even in the nominal scenario. "
                "A score that stays the same then says nothing about robustness."
            )
    if method.first.nominal.ood:
        yield Statement("Even the nominal scenario lies outside what training saw.")


def _about_prediction(method: Method, weak: set[str]) -> Iterator[Statement]:
    error = method.first.metric("prediction_error")
    nominal = method.estimate(method.first.nominal.name, error)
    if nominal is None:
        return
    errors = {one.name: method.estimate(one.name, error) for one in method.first.scenarios}
    means = {name: estimate.mean for name, estimate in errors.items() if estimate}
    worst_first = sorted(means, key=lambda name: -means[name])

    useless = [name for name in worst_first if any(_worse_than_still(run, name, error) for run in method.runs)]
    if useless:
        yield Statement("Prediction is measurably worse than assuming that nothing moves in:", useless)
    grown = []
    for name in worst_first:
        if name not in weak and means[name] > _NOTABLE_ERROR_GROWTH * nominal.mean:
            changes = [Method(method.label, [run]).change(name, error) for run in method.runs]
            if all(change and change.lies_below_zero(error.sign) for change in changes):
                grown.append(name)
    if grown:
        growth = f"from {number(nominal.mean)} to as much as {number(means[grown[0]])}"
        yield Statement(
            f"Prediction error more than doubles, {growth}, though the score is not measurably worse, in:", grown
        )


def _worse_than_still(results: Results, name: str, error: MetricInfo) -> bool:
    scenario = results.scenario(name)
    if scenario is None or error.record not in scenario.records:
        return False
    excess = statistics.difference(scenario.values(error.record), scenario.values(f"nothing_moves.{error.record}"))
    return excess is not None and excess.lies_below_zero(error.sign)


def _about_episodes(method: Method) -> Iterator[Statement]:
    results = method.first
    if results.nominal.episodes < FEW_EPISODES:
        yield Statement(f"With {results.nominal.episodes} episodes there are too few episodes to conclude much.")
    thinned = [one.name for one in results.scenarios if results.has_too_few(one)]
    if thinned:
        yield Statement("Too few start/goal pairs are left to compare with nominal in:", thinned)
    diverged = [one.name for run in method.runs for one in run.scenarios if one.diverged]
    if diverged:
        text = "Some episodes diverged, and are scored as far as they got, in:"
        yield Statement(text, list(dict.fromkeys(diverged)))
    if results.skipped:
        text = f"{len(results.skipped)} of the suite's scenarios could not be tested, and count for nothing:"
        yield Statement(text, list(results.skipped))


def ranking(methods: Sequence[Method]) -> list[tuple[Method, Estimate | None]]:
    """Each method with its mean score over the scenarios that all have, the best first."""
    score = methods[0].first.metric(methods[0].first.score)
    names = shared_scenario_names(methods)
    ranked = [(method, method.mean(names, score)) for method in methods]
    return sorted(ranked, key=lambda entry: -score.sign * entry[1].mean if entry[1] else float("inf"))


def who_wins(methods: Sequence[Method]) -> list[Statement]:
    """The best method against each of the others: overall, and scenario by scenario."""
    if len(methods) < 2:
        return _about_seeds(methods)
    score = methods[0].first.metric(methods[0].first.score)
    names = shared_scenario_names(methods)
    (leader, best), *others = ranking(methods)
    mean = cell(best, score.is_rate, interval=False) + ("%" if score.is_rate else "")
    tied = [other.label for other, estimate in others if best and estimate and estimate.mean == best.mean]
    subject = f"{', '.join([leader.label, *tied])} share" if tied else f"{leader.label} has"
    statements = [Statement(f"{subject} the best mean {score.title.lower()} over {len(names)} scenarios, {mean}.")]
    for other, _ in others:
        lead = leader.lead_over(other, names, score)
        figure = f"{cell(lead, score.is_rate)}{' points' if score.is_rate else ''}"
        gap = f"the difference is {figure}"
        if lead and lead.lies_below_zero(-score.sign):
            statements.append(Statement(f"{leader.label} beats {other.label}: {gap}."))
        else:
            several_seeds = len(leader.runs) > 1 or len(other.runs) > 1
            shortage = "too few seeds or too few episodes" if several_seeds else "too few episodes"
            text = f"{leader.label} and {other.label} cannot be told apart: {gap}."
            statements.append(Statement(f"{text} If they differ, there are {shortage} to show it."))
        leads = {name: leader.lead_over(other, [name], score) for name in names}
        for winner, loser, sign in ((leader, other, -score.sign), (other, leader, score.sign)):
            won = [name for name, each in leads.items() if each and each.lies_below_zero(sign)]
            if won:
                statements.append(Statement(f"{winner.label} is measurably better than {loser.label} in:", won))
    return statements + _about_seeds(methods)


def _about_seeds(methods: Sequence[Method]) -> list[Statement]:
    statements = []
    for method in methods:
        if method.seeds < len(method.runs):
            text = f"Some runs of {method.label} have the same weights and planner, so they are no separate seeds."
            statements.append(Statement(text))
    single = [method.label for method in methods if method.seeds == 1]
    if single:
        statements.append(
            Statement(
                f"There is one training run of {', '.join(single)}. That is too few seeds to say anything about "
                "a method, since another training seed may rank otherwise."
            )
        )
    return statements
