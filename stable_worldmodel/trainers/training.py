"""`train`: from a dataset to a model folder."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from stable_worldmodel._internal.progress import progress_bar

if TYPE_CHECKING:
    from stable_worldmodel.models import WorldModel


def train(
    data: str | Path,
    out: str | Path,
    model: str = "parts",
    model_args: dict[str, Any] | None = None,
    observations: list[str] | None = None,
    frameskip: int | None = None,
    restyle: bool = True,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    heads: list[str] | None = None,
    validation: float = 0.05,
    seed: int = 0,
    device: str = "auto",
    devices: int = 1,
    nodes: int = 1,
    precision: str = "auto",
    compile: bool = False,
    wandb: str | None = None,
    stop_after: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> "WorldModel":
    """Train a world model. Run again with the same settings, it resumes, or returns the finished model.

    Args:
        data: the dataset file.
        out: the model folder.
        model: `parts`, `lewm`, `pldm`, `dinowm`, `rssm`, `tdmpc2`, `ensemble`, `gcbc`, or `module.Class`.
        model_args: arguments of the model's class.
        observations: the columns that the model reads: by default the pixels, or else the observation.
        frameskip: env steps per model step: by default 5 with pixels or goals, else mostly 1.
        restyle: show every frame in a fresh look.
        steps: optimizer steps in all, shared among the model's stages in their usual proportions.
        batch_size: clips per step of the first stage, over all devices.
        learning_rate: the peak rate of the first stage.
        heads: trained on the frozen latents: any of `proposal`, `temporal`, `decoder`.
        validation: the share of episodes held out.
        seed: of the weights, the split and the batches.
        device: `auto`, `cpu` or `cuda`.
        devices: processes per node; more than one trains with DDP.
        nodes: machines in a DDP run.
        precision: `bf16`, `32`, or `auto` for bf16 where the hardware has it.
        compile: use torch.compile.
        wandb: a W&B project to log to. Without it nothing leaves the machine.
        stop_after: pause after this many steps in all; the same command without it goes on.
        overwrite: start afresh in a folder that holds another model.
        progress: show progress bars on a terminal.
    """
    settings = dict(locals())
    with progress_bar("Preparing to train", None, progress and os.environ.get("LOCAL_RANK", "0") == "0"):
        from stable_worldmodel.trainers.job import Job  # here, so that `swm train --help` loads no torch

        job = Job(SimpleNamespace(**settings))
    return job.run()
