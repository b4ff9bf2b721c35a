"""What happens beside the optimization: progress, logs, validation and checkpoints."""

import csv
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import lightning as L
import torch

from stable_worldmodel._internal.files import replacing
from stable_worldmodel.models.heads import Probe
from stable_worldmodel.models.running import fast_math
from stable_worldmodel.trainers import health
from stable_worldmodel.trainers.data import WorldData

_LOG_EVERY, _SAVE_EVERY = 50, 500
_CHECK_AT = (0.2, 0.6)


def wandb_run(project: str, folder: Path, **settings: Any) -> Any:
    """A W&B run. It goes online only for the project that the user names, and `WANDB_MODE` still rules."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    folder.mkdir(parents=True, exist_ok=True)
    return wandb.init(project=project, dir=folder, reinit="create_new", **settings)


class Log:
    """`metrics.csv`, one value a line, and W&B if a run is given."""

    def __init__(self, folder: Path, run: Any = None) -> None:
        self.path, self.run = folder / "metrics.csv", run

    def __call__(self, stage: str, step: int, values: Mapping[str, float]) -> None:
        header = [] if self.path.exists() else [("stage", "step", "name", "value")]
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [*header, *((stage, step, name, f"{value:.6g}") for name, value in values.items())]
            )
        if self.run:
            self.run.log({f"{stage}/{name}": value for name, value in {**values, "step": step}.items()})


class Monitor(L.Callback):
    """Args: `watch` says whether this stage changes the model's own latents or dynamics."""

    def __init__(
        self, data: WorldData, log: Log, checkpoint: Path, advance: Callable[[int], None], watch: bool
    ) -> None:
        self.data, self.write, self.checkpoint, self.advance, self.watch = (
            data,
            log,
            checkpoint,
            advance,
            watch,
        )

    def on_train_start(self, trainer: L.Trainer, module: Any) -> None:
        self.advance(trainer.global_step)
        self.started = time.perf_counter()
        module.set_modes()

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, *unused: Any) -> None:
        step, stage = trainer.global_step, module.stage
        self.advance(1)
        if trainer.is_global_zero:
            if step % _LOG_EVERY == 0 or step in (1, stage.steps):
                self.write(stage.name, step, {name: term.item() for name, term in module.losses.items()})
            # A short stage is over before an early look could help.
            early = stage.steps >= _SAVE_EVERY and step in [round(share * stage.steps) for share in _CHECK_AT]
            if early or step == stage.steps:
                times = {"seconds": time.perf_counter() - self.started, "seconds_waiting": self.data.waiting}
                self.write(stage.name, step, times | self._validate(module, early and self.watch))

    def on_train_batch_start(self, trainer: L.Trainer, *unused: Any) -> None:
        if trainer.global_step and trainer.global_step % _SAVE_EVERY == 0:
            self.save(trainer)

    def save(self, trainer: L.Trainer) -> None:
        if not trainer.is_global_zero:
            return trainer.save_checkpoint(self.checkpoint)  # only waits for rank 0
        with replacing(self.checkpoint) as draft:
            trainer.save_checkpoint(draft)

    @torch.no_grad()
    def _validate(self, module: Any, examine: bool) -> dict[str, float]:
        model, stage = module.model.eval(), module.stage
        batch = self.data.batch(stage, "validation", stage.batch_size, "validation")
        with fast_math(model.device):
            losses = stage.loss({key: values.to(model.device) for key, values in batch.items()})
        values = {f"validation_{name}": term.item() for name, term in losses.items()}
        if examine:
            probe = (
                Probe(model.latent_size, model.record["probed"]).to(model.device) if model.record["probed"] else None
            )
            if probe is not None:
                health.fit_probe(probe, model, self.data, 1024)
            values |= health.check(model, self.data, probe)
        module.set_modes()
        return values
