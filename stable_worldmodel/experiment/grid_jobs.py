"""Doing a grid's missing work: here, in further processes, or on a Dask cluster."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from stable_worldmodel._internal import checks, registry
from stable_worldmodel._internal.parallel import cores, in_order
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.evaluation import TestSet, evaluate
from stable_worldmodel.experiment.cells import Cell, label
from stable_worldmodel.experiment.collecting import collect
from stable_worldmodel.experiment.phases import open_world
from stable_worldmodel.models.running import choose_device
from stable_worldmodel.trainers import train

_ONE_JOB_AT_A_TIME = threading.Lock()
"""A Dask worker's threads share torch's generator, which each training seeds."""


@dataclass(frozen=True)
class _Job:
    """Some work for the cells that share its result. `modules` are what a fresh process must import first."""

    work: Callable[[Sequence[Cell]], None]
    cells: Sequence[Cell]
    modules: Sequence[str]


def complete(cells: Sequence[Cell], workers: int | None, scheduler: str | None, progress: bool) -> list[str]:
    """Finish the cells. One that fails does not stop the others; returns a message for each failure."""
    cells = [cell for cell in cells if not cell.is_finished]
    if not cells:
        return []
    modules = _modules(cells)

    def jobs(work: Callable[[Sequence[Cell]], None], output: Callable[[Cell], object]) -> list[_Job]:
        sharing: dict[object, list[Cell]] = {}
        for cell in cells:
            sharing.setdefault(output(cell), []).append(cell)
        return [_Job(work, group, modules) for group in sharing.values()]

    preparing = jobs(_collect, lambda cell: cell.phases.collecting["out"])
    preparing += jobs(_freeze, lambda cell: cell.suite and cell.phases.evaluating["suite"])
    running = jobs(_train_and_evaluate, lambda cell: cell.phases.training["out"])
    failures = []
    for title, wave in (("Collecting", preparing), ("Training and evaluating", running)):
        # Collection uses every core by itself.
        processes = _process_count(wave, workers) if wave is running else 1
        with progress_bar(title, len(wave), progress) as advance, _outcomes(wave, processes, scheduler) as outcomes:
            for failure in outcomes:
                failures += [failure] if failure else []
                advance(1)
    return failures


def _modules(cells: Sequence[Cell]) -> list[str]:
    worlds = {cell.phases.collecting["env"]: cell.phases.collecting for cell in cells}
    modules = registry.users_modules()
    for collecting in worlds.values():
        with open_world(collecting) as world:
            modules.append(world.to_settings().origin or "")
    for cell in cells:
        model = cell.phases.training["model"]
        modules.append((registry.module_of(model) or "") if isinstance(model, str) else model.__module__)
    return [module for module in dict.fromkeys(modules) if module in sys.modules]


def _process_count(jobs: Sequence[_Job], workers: int | None) -> int:
    if "__main__" in jobs[0].modules:  # no other process knows what a script defines
        return 1
    on_cpu = all(choose_device(job.cells[0].phases.training["device"]).type == "cpu" for job in jobs)
    return min(workers or (cores() if on_cpu else 1), len(jobs))


@contextmanager
def _outcomes(jobs: Sequence[_Job], processes: int, scheduler: str | None) -> Iterator[Iterator[str | None]]:
    if scheduler is None and processes == 1:
        yield map(_attempt, jobs)
        return
    with _cluster(scheduler) if scheduler else _pool(processes) as executor:
        outcomes = in_order(executor, _attempt, jobs, ahead=partial(len, jobs))
        with closing(outcomes):
            yield outcomes


@contextmanager
def _cluster(scheduler: str) -> Iterator[Executor]:
    with checks.require("distributed", "dask").Client(scheduler, set_as_default=False) as client:
        yield client.get_executor(pure=False)


@contextmanager
def _pool(processes: int) -> Iterator[Executor]:
    """These processes never import the user's script, so it needs no main guard."""
    import loky

    class Pool(loky.ProcessPoolExecutor):
        def __exit__(self, *error: object) -> None:
            self.shutdown(kill_workers=True)  # after Ctrl-C, no training should run on

    threads = str(max(cores() // processes, 1))
    yield Pool(processes, env={"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads})


def _attempt(job: _Job) -> str | None:
    for module in job.modules:
        with suppress(ModuleNotFoundError):  # if the job needs it, looking its name up says so
            import_module(module)
    try:
        with _ONE_JOB_AT_A_TIME:
            job.work(job.cells)
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        return f"With {label(job.cells[0].values)}: {error}"
    return None


def _collect(cells: Sequence[Cell]) -> None:
    collect(**cells[0].phases.collecting)


def _freeze(cells: Sequence[Cell]) -> None:
    suite = cells[0].suite
    path = cells[0].phases.evaluating["suite"]
    if suite is not None and not path.exists():
        TestSet.draw(suite).save(path)


def _train_and_evaluate(cells: Sequence[Cell]) -> None:
    train(**cells[0].phases.training)
    for cell in cells:
        evaluate(**cell.phases.evaluating)
