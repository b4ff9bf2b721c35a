"""A progress bar on a terminal, and silence in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console


@contextmanager
def progress_bar(title: str, total: int | None, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Without a total it only shows life, and is gone afterwards."""
    console = Console(stderr=True)
    columns: list[Any] = [bars.SpinnerColumn("line"), bars.TextColumn("{task.description}", markup=False)]
    if total is not None:
        columns += [bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(elapsed_when_finished=True)]
    with bars.Progress(
        *columns,
        console=console,
        transient=total is None,
        redirect_stdout=Console().is_terminal,  # what goes to a file stays there
        disable=not (show and console.is_terminal),
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
