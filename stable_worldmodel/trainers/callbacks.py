"""The callbacks that `train` adds to a stage's Trainer."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning as L
import torch

from stable_worldmodel._internal.files import replacing
from stable_worldmodel.models import Probe
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.health import fit_probe, measure_health
from stable_worldmodel.trainers.module import WorldModelModule

CHECKPOINT_EVERY = 500
_EARLY_PROBE_FRAMES = 1024


class StepCallback(L.Callback):
    """Calls `on_step` once for each optimizer step, however many batches that takes."""

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self._last_step = trainer.global_step

    def on_train_batch_end(
        self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.global_step != self._last_step:
            self._last_step = trainer.global_step
            self.on_step(trainer, trainer.global_step)

    def on_step(self, trainer: L.Trainer, step: int) -> None:
        raise NotImplementedError


class Resumable(StepCallback):
    """Keeps one checkpoint to resume from, replaced whole, and pauses at a given step.

    Attributes:
        paused: whether it has stopped the stage before its end.
    """

    def __init__(self, path: Path, last_step: int, pause_at: int | None) -> None:
        self.path = path
        self.last_step = last_step
        self.pause_at = pause_at
        self.paused = False

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        super().on_train_start(trainer, module)
        if self.pause_at is not None and trainer.global_step >= self.pause_at:  # an earlier run has got this far
            self.paused = True
            trainer.should_stop = True

    def on_step(self, trainer: L.Trainer, step: int) -> None:
        if step == self.last_step:
            trainer.should_stop = True  # which makes Lightning log and validate, whatever their intervals
            return
        self.paused = step == self.pause_at
        if self.paused or step % CHECKPOINT_EVERY == 0:
            self._save(trainer)
        if self.paused:
            trainer.should_stop = True

    def _save(self, trainer: L.Trainer) -> None:
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.path)  # writes nothing, and waits for the leader
            return
        with replacing(self.path) as draft:
            trainer.save_checkpoint(draft)


class Progress(StepCallback):
    """Advances a progress bar, and logs the stage's `seconds` and how many of them it has waited for data.

    Args:
        steps_before: of the earlier stages. Loggers get one count of steps for the whole run.
    """

    def __init__(self, data: WorldDataModule, advance: Callable[[int], None], steps_before: int) -> None:
        self.data = data
        self.advance = advance
        self.steps_before = steps_before

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        super().on_train_start(trainer, module)
        self.advance(trainer.global_step)
        self.started = time.perf_counter()

    def on_step(self, trainer: L.Trainer, step: int) -> None:
        self.advance(1)

    def on_before_backward(self, trainer: L.Trainer, module: Any, loss: torch.Tensor) -> None:
        if module.logs_this_step:
            module.log("step", float(self.steps_before + trainer.global_step + 1))

    def on_validation_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.seconds = 0.0 if trainer.sanity_checking else time.perf_counter() - self.started

    def on_validation_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        module.log("step", float(self.steps_before + trainer.global_step))
        module.log("seconds", self.seconds)
        module.log("seconds_waiting", self.data.seconds_waiting)


class EarlyHealth(L.Callback):
    """Logs the model's health at the first validation from each of these steps on."""

    def __init__(self, data: WorldDataModule, steps: list[int]) -> None:
        self.data = data
        self.steps = steps

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.steps = [step for step in self.steps if step > trainer.global_step]

    def on_validation_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        assert isinstance(module, WorldModelModule)
        if not self.steps or trainer.global_step < self.steps[0]:
            return
        self.steps = [step for step in self.steps if step > trainer.global_step]
        model = module.model
        probe = None
        if model.card.probed:
            probe = Probe(model.latent_size, model.card.probed).to(model.device)
            fit_probe(probe, model, self.data.sampler, frames=_EARLY_PROBE_FRAMES)
        module.log_dict(measure_health(model, self.data.sampler, probe))
