"""Weights & Biases runs. Nothing leaves the machine unless the user names a project."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wandb import Run


def new_run_id() -> str:
    """A sweep's agent chooses the id of its trial. Every other run gets one of its own."""
    import wandb

    chosen = os.environ.get("WANDB_RUN_ID") if wandb.run is None else None
    return chosen or uuid.uuid4().hex[:12]


@contextmanager
def wandb_run(
    project: str | None, folder: Path, job_type: str, config: Mapping[str, Any], run_id: str | None = None
) -> Iterator[Run | None]:
    """Yields a W&B run, or None without a project. The run is marked as failed if the block raises.

    A run of the same project that the caller has opened, as a sweep's program does, is used and left open.

    Args:
        run_id: of a run to go on with, if it exists.
    """
    if project is None:
        yield None
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if wandb.run is not None and wandb.run.project == project:
        wandb.run.config.update({job_type: dict(config)}, allow_val_change=True)
        yield wandb.run
        return
    folder.mkdir(parents=True, exist_ok=True)
    run = wandb.init(
        project=project,
        dir=folder,
        job_type=job_type,
        config=dict(config),
        id=run_id or new_run_id(),
        resume="allow",
        reinit="create_new",
    )
    try:
        yield run
    except BaseException:
        run.finish(exit_code=1)
        raise
    run.finish()
