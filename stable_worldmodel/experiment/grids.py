"""`grid`: every combination of some settings of `run`. This module loads no torch, so that its help is quick."""

from pathlib import Path
from typing import Annotated, Any

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.settings import OptionalName, between, typed


@typed
def grid(
    out: Path,
    grid: dict[str, Any],
    base: dict[str, Any] | None = None,
    workers: Annotated[int, between(1, 4096)] | None = None,
    scheduler: OptionalName = None,
    progress: bool = True,
) -> Path:
    """Run every combination of some settings, and compare the results. Run again, it does only what is missing.

    Args:
        out: the folder for everything: summary.csv, report.html, figures/, and the datasets, models and runs.
        grid: an argument of `run` to the list of its values. Dots reach further, as in `train.model_args.width`.
        base: the arguments of `run` that all combinations share.
        workers: how many runs go on at once; by default one for each core, or one on an accelerator.
        scheduler: the address of a Dask scheduler whose workers do the runs. They must see `out` at the same path.
        progress: show progress bars on a terminal.
    """
    with progress_bar("Checking the settings", None, progress):
        from stable_worldmodel.experiment import cells, grid_jobs, grid_summary

        folder = grid_summary.summary_folder(out)
    with folder:
        with progress_bar("Checking the settings", None, progress):
            planned = cells.plan(folder.path, base or {}, grid)
        failures = grid_jobs.complete(planned, workers, scheduler, progress)
        with progress_bar("Writing the report", None, progress):
            grid_summary.write_summary(folder, [cell for cell in planned if cell.is_finished])
    if failures:
        raise ValueError(
            f"{len(failures)} of the grid's jobs failed; the report has the others.\n" + "\n".join(failures)
        )
    return folder.path / "report.html"
