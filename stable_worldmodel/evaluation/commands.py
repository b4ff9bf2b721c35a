"""`evaluate`, `testset` and `compare`: the Python twins of the commands. They load torch only when called."""

from functools import partial
from pathlib import Path
from typing import Any

from stable_worldmodel._internal.progress import progress_bar


def evaluate(
    model: str | Path,
    out: str | Path,
    suite: str | Path | None = None,
    env: str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    data: str | Path | None = None,
    plan: dict[str, Any] | None = None,
    search: bool = False,
    search_budget: int = 60,
    batch_size: int | None = None,
    device: str = "auto",
    wandb: str | None = None,
    progress: bool = True,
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
        device: `auto`, `cpu` or `cuda`.
        wandb: a W&B project to log the table to.
        progress: show progress and print the table.
    """
    folder = Path(out).expanduser()
    with progress_bar("Setting up the scenarios", None, progress):
        from stable_worldmodel.evaluation import tables
        from stable_worldmodel.evaluation.evaluator import OODEvaluator

        shared: dict[str, Any] = {"env": env, "data": data, "plan": plan, "batch_size": batch_size, "device": device}
        make = partial(OODEvaluator, model, **shared, progress=progress)
        evaluator = make(suite=suite, episodes=episodes, seed=seed)
    if search:
        from stable_worldmodel.evaluation.search import search as find

        result = find(make, evaluator, search_budget, folder)
    else:
        result = evaluator.run(folder)
    rows = tables.scenario_rows(result)
    if wandb:
        import wandb as library

        from stable_worldmodel.trainers.tracking import wandb_run

        with wandb_run(wandb, folder, config=result["protocol"], job_type="evaluate") as run:
            run.log({"ood": library.Table(columns=[*rows[0]], data=rows[1:])})
    if progress:
        found = [
            f"{one['key']}: half the score is lost between {one['holds']['value']} and {one['breaks']['value']}"
            f" ({'confirmed' if one['confirmed'] else 'not confirmed'} on the suite's episodes)"
            for one in result.get("search", {}).get("breaks", ())
        ]
        tables.print_rows(rows, 2, "\n".join([tables.legend(rows), *found, f"Report: {folder / 'report.html'}"]))
    return result


def testset(
    suite: str | Path,
    out: str | Path,
    episodes: int | None = None,
    seed: int | None = None,
    export: str | Path | None = None,
    image_shape: int | tuple[int, int] | str | None = "auto",
    overwrite: bool = False,
) -> Path:
    """Freeze a suite's starts, goals, actions, factor values and shifts in one file.

    Args:
        suite: a suite's YAML file, an env id for its standard suite, or a frozen test set to export.
        out: the test set, a .npz file.
        episodes: overrules the suite's.
        seed: overrules the suite's.
        export: also write the replays here, as an ordinary dataset with `scenario` and `goal` columns.
        image_shape: of the exported pixels; null for none, which also sizes a standard suite's shifts for vectors.
        overwrite: replace files that hold something else.
    """
    from stable_worldmodel.evaluation.freezing import freeze

    with progress_bar("Drawing the episodes", None):
        return freeze(suite, Path(out).expanduser(), episodes, seed, export, image_shape, overwrite)


testset.__test__ = False  # type: ignore[attr-defined]  # not one of pytest's


def compare(results: list[str | Path], out: str | Path, labels: list[str] | None = None, progress: bool = True) -> Path:
    """Set evaluations on one test set side by side, in a report and tables.

    Args:
        results: folders that `evaluate` wrote, or their results.json files.
        out: the folder for the comparison.
        labels: one per result. Results with the same label are training seeds of one model.
        progress: print the table.
    """
    from stable_worldmodel._internal.files import write_text
    from stable_worldmodel.evaluation import comparison, outputs, report, tables

    models, folder = comparison.load_results(results, labels), Path(out).expanduser()
    if (folder / "results.json").exists():
        raise ValueError(f"{folder} holds an evaluation, whose report would be replaced; choose another folder.")
    rows = comparison.comparison_rows(models)
    outputs.write_tables(folder, rows)
    write_text(folder / "report.html", report.report_page(models))
    if progress:
        tables.print_rows(rows, 1, f"Report: {folder / 'report.html'}")
    return folder / "report.html"
