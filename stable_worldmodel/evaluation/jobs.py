"""The steps of the `evaluate` command around the evaluator itself."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from stable_worldmodel._internal.outputs import OutputFolder
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import to_json
from stable_worldmodel.evaluation.arguments import Goals
from stable_worldmodel.evaluation.evaluator import OODEvaluator
from stable_worldmodel.evaluation.outputs import write_evaluation
from stable_worldmodel.evaluation.report.tables import scenario_table
from stable_worldmodel.evaluation.results import Results
from stable_worldmodel.evaluation.search import Findings, Search
from stable_worldmodel.evaluation.sources.choosing import require_same_env
from stable_worldmodel.evaluation.staging import completed
from stable_worldmodel.evaluation.suite import Suite
from stable_worldmodel.evaluation.testsets import TestSet, load_suite, open_world, world_settings
from stable_worldmodel.trainers.tracking import wandb_run
from stable_worldmodel.world import World


def evaluate_into(
    folder: OutputFolder, evaluator: OODEvaluator, search_budget: int | None, command: str | None
) -> tuple[Results, Findings | None]:
    """With a `search_budget`, what is evaluated is what the search finds."""
    search = None if search_budget is None else Search(evaluator, search_budget)
    if search:
        evaluator = evaluator.with_suite(search.suite)
    results, pictures = evaluator.measure(keep_in=folder.path)
    findings = search.findings(results) if search else None
    more = {}
    if findings:
        more["search.json"] = json.dumps(to_json(findings), indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        more["search.yaml"] = _suite_text(evaluator)
    if command:
        command += "".join(f" --import {shlex.quote(module)}" for module in _users_modules(evaluator))
    with progress_bar("Writing the report", None, evaluator.progress):
        write_evaluation(folder, results, pictures, command, more)
    evaluator.forget_progress(folder.path)
    return results, findings


def _users_modules(evaluator: OODEvaluator) -> list[str]:
    """Those that define its env, model, shifts and metrics."""
    testset = evaluator.testset
    model = evaluator.agent.model
    modules = [testset.world.origin if testset.world else None, model.card.origin if model else None]
    modules += [shift.origin for index in evaluator.indices for shift in evaluator.source.shifts(index)]
    modules += [type(metric).__module__ for metric in evaluator.added_metrics]
    return [module for module in dict.fromkeys(modules) if module and module != "__main__"]


def _suite_text(evaluator: OODEvaluator) -> str:
    """The scenarios that could be tested. A scene is left to the model, which carries it."""
    testset = evaluator.testset
    suite = replace(testset.suite, scenarios=[testset.suite.scenarios[index] for index in evaluator.indices])
    if testset.world and testset.world.scene:
        suite = replace(suite, env=None)
    return yaml.safe_dump(suite.to_json(), sort_keys=False, default_flow_style=None, allow_unicode=True)


def log_to_wandb(project: str | None, folder: Path, results: Results) -> None:
    with wandb_run(project, folder, job_type="evaluate", config=to_json(results.protocol)) as run:
        if run is not None:
            import wandb

            header, *rows = scenario_table(results).texts()
            columns: list[Any] = []
            for title in header:  # W&B wants them distinct, and a floor's title may repeat for each metric
                columns.append(f"{title} ({columns[-1]})" if title in columns else title)
            run.log({"ood": wandb.Table(columns=columns, data=rows)})


def check_suite(
    world: World,
    source: Any,
    env: str | None,
    episodes: int | None,
    seed: int | None,
    goals: Goals | None,
    data: Path | None,
) -> None:
    """Raise unless a model of this world could be tested on the suite. It draws two episodes of each scenario."""
    settings = world.to_settings()
    given = Suite() if source is None else load_suite(source)
    if env is not None:
        require_same_env("The run", settings, world_settings(Suite(env)))
    if isinstance(given, TestSet):
        if (episodes, seed, goals, data) != (None, None, None, None):
            raise ValueError("A frozen test set has its own episodes; no number of them, seed, goals or data applies.")
        assert given.world is not None
        require_same_env(given.suite.source, given.world, settings)
        return
    if given.env is not None:
        require_same_env(given.source, world_settings(given), settings)
    with open_world(replace(settings, env_kwargs={**settings.env_kwargs, **(given.env_kwargs or {})})) as own:
        suite = completed(given.resized(episodes, seed, goals), own.envs)
        TestSet.draw(suite.resized(episodes=2), own)
