"""`train`: from a dataset to a model folder. This module loads no torch, so that `swm train --help` is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.settings import (
    Count,
    ImageShape,
    OptionalName,
    Seed,
    Share,
    arguments_for,
    between,
    signature_of,
    typed,
)
from stable_worldmodel.trainers.config import Frameskip, Precision, TrainConfig, Workers

if TYPE_CHECKING:
    from stable_worldmodel.models import WorldModel


@typed
def train(
    data: str | Path,
    out: str | Path,
    model: str | Any = "keypoints",
    model_args: dict[str, Any] | None = None,
    observations: list[str] | None = None,
    frameskip: Frameskip | None = None,
    restyle: bool = True,
    steps: Annotated[int, between(1, 10**10)] | None = None,
    batch_size: Annotated[int, between(2, 2**20)] | None = None,
    learning_rate: Annotated[float, between(0)] | None = None,
    heads: list[str] | None = None,
    validation: Share = 0.05,
    seed: Seed = 0,
    device: str | Any = "auto",
    devices: Annotated[int, between(1, 256)] = 1,
    nodes: Count = 1,
    precision: Precision = "auto",
    compile: bool = False,
    wandb: OptionalName = None,
    stop_after: Count | None = None,
    overwrite: bool = False,
    progress: bool = True,
    restyle_factors: list[str] | None = None,
    state_column: str | None = None,
    image_shape: ImageShape | None = None,
    num_workers: Workers | None = None,
    trainer_args: dict[str, Any] | None = None,
    callbacks: Any = None,
    logger: Any = None,
) -> WorldModel:
    """Train a world model. Run again with the same settings, it resumes, or returns the finished model.

    Args:
        data: the dataset file.
        out: the model folder.
        model: `keypoints`, `parts`, `lewm`, `pldm`, `dinowm`, `rssm`, `tdmpc2`, `ensemble`, `gcbc`, `gciql`, `gcivl`,
            or `module.Class`. From Python also a WorldModel subclass, or an instance, which is trained in place.
        model_args: arguments of the model's class.
        observations: the columns that the model reads: any number of images and vectors.
            By default a World's pixels, or else all observations.
        frameskip: env steps per model step: by default the recipe's, or 5 with pixels or goals and else 1.
        restyle: show every frame in a fresh appearance.
        steps: optimizer steps in all, shared among the model's stages in their usual proportions.
        batch_size: clips per batch of the first stage, over all devices.
        learning_rate: the peak rate of the first stage.
        heads: trained on the frozen latents: any of `proposal`, `temporal`, `decoder`.
        validation: the share of episodes held out.
        seed: of the weights, the split and the batches.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        devices: processes per node; more than one trains with DDP.
        nodes: machines in a DDP run.
        precision: `bf16`, `32`, or `auto` for bf16 where the hardware has it.
        compile: use torch.compile.
        wandb: a W&B project to log to. Without it nothing leaves the machine.
        stop_after: pause after this many steps in all; the same command without it goes on.
        overwrite: start afresh in a folder that holds another model, which stays until the new one is whole.
        progress: show progress bars on a terminal.
        restyle_factors: further appearance factors to draw, which the data need not vary: keys, groups or globs.
        state_column: the column of true states that predictions are scored against; by default the usual one.
        image_shape: one side or (height, width), to which the model resizes its images.
        num_workers: threads that make batches; by default what suits the device.
        trainer_args: further arguments of Lightning's Trainer, such as {accumulate_grad_batches: 2}.
        callbacks: Lightning callbacks. They see one `fit` for each stage.
        logger: Lightning loggers, which get what `metrics.csv` gets.
    """
    config = TrainConfig(
        data=data,
        out=out,
        model=model,
        model_args=model_args,
        observations=observations,
        frameskip=frameskip,
        restyle=restyle,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        heads=heads,
        validation=validation,
        seed=seed,
        device=device,
        devices=devices,
        nodes=nodes,
        precision=precision,
        compile=compile,
        wandb=wandb,
        stop_after=stop_after,
        overwrite=overwrite,
        progress=progress,
        restyle_factors=restyle_factors,
        state_column=state_column,
        image_shape=image_shape,
        num_workers=num_workers,
        trainer_args=trainer_args,
        callbacks=callbacks,
        logger=logger,
    )
    with progress_bar("Preparing to train", None, progress):
        from stable_worldmodel.trainers.run import Run

        run = Run(config)
    return run.complete()


train.python_only = ("callbacks", "logger")  # type: ignore[attr-defined]


def check_training(**arguments: Any) -> TrainConfig:
    """Raise for anything in `train`'s arguments that can be found wrong without the data. Writes nothing."""
    from stable_worldmodel.trainers.preflight import check_config

    bound = signature_of(train).bind(**arguments_for(train, arguments, "argument of train"))
    bound.apply_defaults()
    config = TrainConfig(**bound.arguments)
    check_config(config)
    return config
