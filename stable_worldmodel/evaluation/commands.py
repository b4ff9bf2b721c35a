"""`evaluate`, `testset` and `compare`: the Python twins of the commands. They load torch only when called."""

import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain, to_json
from stable_worldmodel._internal.settings import (
    Count,
    ImageShape,
    OptionalName,
    Seed,
    arguments_for,
    signature_of,
    typed,
)
from stable_worldmodel.evaluation.arguments import EpisodeCount, Goals, SearchBudget

if TYPE_CHECKING:
    from stable_worldmodel.world import World


@typed
def evaluate(
    model: str | Any,
    out: Path,
    suite: str | Any = None,
    env: str | None = None,
    episodes: EpisodeCount | None = None,
    seed: Seed | None = None,
    data: Path | None = None,
    plan: dict[str, Any] | None = None,
    search: bool = False,
    search_budget: SearchBudget = 60,
    batch_size: Count | None = None,
    device: str = "auto",
    wandb: OptionalName = None,
    progress: bool = True,
    *,
    metrics: list[str | Any] | None = None,
    goals: Goals | None = None,
    ceiling: bool = False,
    state_column: str | None = None,
    actions: Path | dict[str, list[float]] | None = None,
) -> dict[str, Any]:
    """Benchmark a model out of distribution; writes results.json, report.html and tables.

    Args:
        model: a model folder.
        out: the folder for the results. An interrupted evaluation goes on from what is there.
        suite: a suite's YAML file, or a frozen test set (.npz). By default the env's standard suite.
        env: by default the suite's, or the one that the model was trained in.
        episodes: overrules the suite's.
        seed: overrules the suite's.
        data: take the episodes from this dataset's held-out ones.
        plan: planner settings, such as {solver: mppi, num_samples: 300, horizon: 5}.
        search: look for the settings that hurt most and for where the score halves, and evaluate those.
        search_budget: how many settings the search may try.
        batch_size: episodes run at once. It changes no result.
        device: `auto`, `cpu`, `cuda` or `mps`.
        wandb: a W&B project to log the table to.
        progress: show progress and print the table.
        metrics: the names of your own metrics, whose module `--import` loads.
        goals: `fixed`, `replayed` or `task`; overrules the suite's.
        ceiling: also run the planner on the true simulator, to tell an impossible scenario from a brittle model.
        state_column: the column of `data` that holds the true state, if it has no `sim_state`.
        actions: for a model that does not say how its actions were normalized, the dataset that it was
            trained on, or {mean: [...], std: [...]}.
    """
    command = _command_line(evaluate, locals())
    with progress_bar("Loading", None, progress):
        from stable_worldmodel.evaluation import jobs
        from stable_worldmodel.evaluation.evaluator import OODEvaluator
        from stable_worldmodel.evaluation.outputs import evaluation_folder
        from stable_worldmodel.evaluation.report.terminal import print_evaluation

    with evaluation_folder(out, with_search=search) as folder:
        with progress_bar("Setting up the scenarios", None, progress):
            evaluator = OODEvaluator(
                _as_typed(model),
                _as_typed(suite),
                env=env,
                episodes=episodes,
                seed=seed,
                data=data,
                plan=plan,
                batch_size=batch_size,
                device=device,
                progress=progress,
                metrics=metrics,
                goals=goals,
                ceiling=ceiling,
                state_column=state_column,
                actions=actions,
            )
        results, findings = jobs.evaluate_into(folder, evaluator, search_budget if search else None, command)
    jobs.log_to_wandb(wandb, folder.path, results)
    if progress:
        print_evaluation(results, [str(each) for each in findings.breaks] if findings else [], out / "report.html")
    return results.to_json() | ({"search": to_json(findings)} if findings else {})


def check_evaluation(world: World, **arguments: Any) -> None:
    """Raise whatever `evaluate` would, as far as that can be told before its model exists. Writes nothing.

    Args:
        world: one like that in which the model's data will be collected.
        arguments: those of `evaluate`.
    """
    from stable_worldmodel.evaluation import jobs
    from stable_worldmodel.evaluation.metrics import added_metrics
    from stable_worldmodel.evaluation.outputs import evaluation_folder
    from stable_worldmodel.models.running import choose_device
    from stable_worldmodel.planning import check_plan

    given = arguments_for(evaluate, arguments, "argument of evaluate")
    evaluation_folder(given["out"], with_search=given.get("search", False)).check()
    choose_device(given.get("device", "auto"))
    added_metrics(given.get("metrics") or [])
    check_plan(given.get("plan") or {})
    overrides = {name: given.get(name) for name in ("env", "episodes", "seed", "goals", "data")}
    jobs.check_suite(world, _as_typed(given.get("suite")), **overrides)


@typed
def testset(
    suite: str | Any,
    out: Path,
    episodes: EpisodeCount | None = None,
    seed: Seed | None = None,
    export: Path | None = None,
    image_shape: ImageShape | Literal["auto"] | None = "auto",
    overwrite: bool = False,
    *,
    goals: Goals | None = None,
) -> Path:
    """Freeze a suite's starts, goals, actions, factor values and shifts in one file.

    Args:
        suite: a suite's YAML file, an env id for its standard suite, or a frozen test set to export.
        out: the test set, a .npz file.
        episodes: overrules the suite's.
        seed: overrules the suite's.
        export: also write the replays here, as an ordinary dataset with `scenario` and `goal` columns.
        image_shape: of the exported pixels, or null for none. Without pixels, a standard suite is for vectors.
        overwrite: replace another test set, or an earlier export.
        goals: `fixed`, `replayed` or `task`; overrules the suite's.
    """
    from stable_worldmodel.evaluation.freezing import freeze

    with progress_bar("Drawing the episodes", None):
        freeze(_as_typed(suite), out, episodes, seed, goals, export, image_shape, overwrite)
    return out.expanduser()


testset.__test__ = False  # type: ignore[attr-defined]  # not one of pytest's


@typed
def compare(results: list[Path], out: Path, labels: list[str] | None = None, progress: bool = True) -> Path:
    """Set evaluations on one test set side by side, in a report, tables and figures.

    Args:
        results: folders that `evaluate` wrote, or their results.json files.
        out: the folder for the comparison.
        labels: one per result. Results with the same label are training seeds of one method.
        progress: print the table.
    """
    command = _command_line(compare, locals())
    from stable_worldmodel.evaluation.comparison import load_methods
    from stable_worldmodel.evaluation.outputs import comparison_folder, write_comparison
    from stable_worldmodel.evaluation.report.terminal import print_comparison

    methods = load_methods(results, labels)
    with comparison_folder(out) as folder:
        write_comparison(folder, methods, command)
    if progress:
        print_comparison(methods, out / "report.html")
    return out.expanduser() / "report.html"


def _as_typed(given: Any) -> Any:
    """A folder or file whose name YAML took for a number has the name that was typed."""
    return str(given) if isinstance(given, int | float) else given


def _command_line(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str | None:
    """The `swm` command with these arguments. None if one of them is an object that only Python can pass."""
    words = ["swm", function.__name__]
    for name, parameter in signature_of(function).parameters.items():
        value = arguments[name]
        if name == "progress" or value == parameter.default:
            continue
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str | Path | int | float | dict) for each in values):
            return None
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words += [json.dumps(plain(each)) if isinstance(each, dict) else str(each) for each in values]
    return shlex.join(words)
