"""Fits a run's stages in turn, each with a stock Trainer of its own."""

import copy
import io
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.loggers import Logger

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.models import Stage, WorldModel
from stable_worldmodel.models.running import has_fast_bf16
from stable_worldmodel.trainers import preflight
from stable_worldmodel.trainers.assembly import prepared_stages
from stable_worldmodel.trainers.callbacks import EarlyHealth, Progress, Resumable
from stable_worldmodel.trainers.cluster import Cluster
from stable_worldmodel.trainers.config import TrainConfig
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.folder import RunFolder
from stable_worldmodel.trainers.loggers import MetricsFile, StageWandbLogger, quiet_lightning
from stable_worldmodel.trainers.module import WorldModelModule
from stable_worldmodel.trainers.sampler import ClipLayout
from stable_worldmodel.trainers.stopping import TerminateAtOnce, usual_stops

if TYPE_CHECKING:
    import wandb

_LOG_EVERY = 50
_LEAST_LOGS = 10
_VALIDATIONS = 5
_LONG_STAGE = 500
"""A shorter stage is over before an early look at its health could help."""


class StageFitter:
    """Attributes: `steps_taken` has the optimizer steps of each stage that has ended."""

    def __init__(
        self,
        config: TrainConfig,
        model: WorldModel,
        data: WorldDataModule,
        cluster: Cluster,
        folder: RunFolder,
        tracked: wandb.Run | None,
    ) -> None:
        self.config = config
        self.model = model
        self.data = data
        self.cluster = cluster
        self.folder = folder
        self.tracked = tracked
        self.steps_taken: dict[str, int] = {}
        self.shows_progress = config.progress and cluster.is_leader
        self.user_arguments = preflight.trainer_arguments(config)
        self.user_callbacks = preflight.callbacks_of(config)
        self.accumulation = self.user_arguments.get("accumulate_grad_batches", 1)
        uses_bf16 = has_fast_bf16(cluster.device) if config.precision == "auto" else config.precision == "bf16"
        self.precision = str(self.user_arguments.get("precision", "bf16-mixed" if uses_bf16 else "32-true"))

    @property
    def steps_done(self) -> int:
        return sum(self.steps_taken.values())

    def fit_all(self, stages: Sequence[Stage]) -> bool:
        """False if `stop_after` has paused the run."""
        # One stage's best loss says nothing about the next, so these callbacks start each stage as they came.
        scorekeepers = [each for each in self.user_callbacks if isinstance(each, EarlyStopping | Checkpoint)]
        fresh_states = [copy.deepcopy(each.state_dict()) for each in scorekeepers]
        for stage in stages:
            if self._restore_if_finished(stage):
                continue
            if self.steps_done >= (self.config.stop_after or math.inf):
                return False
            for callback, state in zip(scorekeepers, fresh_states, strict=True):
                _reset(callback, state)
            if stage.cached:
                self.data.cache_latents(self.model.eval(), self.cached_clips(stages), self.shows_progress)
            if not self._fit(stage):
                return False
        return True

    def cached_clips(self, stages: Sequence[Stage]) -> int:
        return sum(stage.steps * self.accumulation * stage.batch_size for stage in stages if stage.cached)

    def log_final(self, measures: dict[str, float]) -> None:
        own_loggers = self._own_loggers("final", steps_before=0)
        for logger in [*preflight.loggers_of(self.config), *own_loggers]:
            logger.log_metrics(measures, step=self.steps_done)
            logger.finalize("success")

    def _restore_if_finished(self, stage: Stage) -> bool:
        saved = self._leaders_file(self.folder.weights_after(stage.name))
        if saved is None:
            return False
        finished = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        self.model.load_state_dict(finished["weights"])
        self.steps_taken[stage.name] = finished["steps"]
        prepared_stages(self.model).add(stage.name)
        return True

    def _leaders_file(self, path: Path) -> bytes | None:
        """The other processes may be on machines that do not share the leader's disk."""
        return self.cluster.from_leader(lambda: path.read_bytes() if path.exists() else None)

    @contextmanager
    def _checkpoint_to_resume(self, stage: Stage) -> Iterator[Path | None]:
        saved = self._leaders_file(self.folder.checkpoint(stage.name))
        if saved is None:
            yield None
        elif self.cluster.is_leader:
            yield self.folder.checkpoint(stage.name)
        else:
            with tempfile.TemporaryDirectory() as temporary:
                own_copy = Path(temporary) / "leader.ckpt"
                own_copy.write_bytes(saved)
                yield own_copy

    def _fit(self, stage: Stage) -> bool:
        """False if `stop_after` has paused the stage."""
        module = WorldModelModule(self.model, stage, seed=self.config.seed, compile=self.config.compile)
        module.keeps_card = False
        steps = self._set_epochs(stage)
        pause_at = None if self.config.stop_after is None else self.config.stop_after - self.steps_done
        resumable = Resumable(self.folder.checkpoint(stage.name), last_step=steps, pause_at=pause_at)
        with (
            progress_bar(f"Training: {stage.name}", steps, self.shows_progress) as advance,
            self._checkpoint_to_resume(stage) as checkpoint,
            quiet_lightning(),
        ):
            trainer = self._trainer(stage, steps, [*self._own_callbacks(stage, steps, advance), resumable])
            with usual_stops(trainer, self.cluster):
                trainer.fit(module, self.data, ckpt_path=checkpoint, weights_only=True)
        self.model.to(self.cluster.device)  # Lightning leaves it on the CPU
        if resumable.paused:
            return False
        self.steps_taken[stage.name] = trainer.global_step
        if self.cluster.is_leader:
            self.folder.save_stage(stage.name, self.model.state_dict(), trainer.global_step)
        return True

    def _set_epochs(self, stage: Stage) -> int:
        """A stage is one epoch, unless `max_epochs` asks for passes over the clips. Returns its steps."""
        if "max_epochs" not in self.user_arguments:
            self.data.batches_per_epoch = stage.steps * self.accumulation
            return stage.steps
        clips = self.data.sampler.clips(ClipLayout.of(stage), "train")
        steps_per_epoch = max(len(clips) // (stage.batch_size * self.accumulation), 1)
        self.data.batches_per_epoch = steps_per_epoch * self.accumulation
        return min(stage.steps, self.user_arguments["max_epochs"] * steps_per_epoch)

    def _trainer(self, stage: Stage, steps: int, own_callbacks: list[L.Callback]) -> L.Trainer:
        is_long = steps >= _LONG_STAGE
        is_watched = bool(self.user_callbacks)
        validate_every = max(steps // _VALIDATIONS, 1) if is_long or is_watched else steps
        plugins = self.user_arguments.get("plugins") or []
        usual: dict[str, Any] = {
            "strategy": "ddp" if self.cluster.processes > 1 else "auto",
            "precision": self.precision,
            # Not the folder itself: under Slurm, Lightning would resume from any `hpc_ckpt` that lies there.
            "default_root_dir": self.folder.path / "lightning_logs",
            "log_every_n_steps": min(max(steps // _LEAST_LOGS, 1), _LOG_EVERY),
            "val_check_interval": validate_every * self.accumulation,
            "check_val_every_n_epoch": None,
            "limit_val_batches": 1,
            "num_sanity_val_steps": 0,
            "enable_checkpointing": any(isinstance(each, Checkpoint) for each in self.user_callbacks),
            "enable_progress_bar": any(isinstance(each, ProgressBar) for each in self.user_callbacks),
            "enable_model_summary": False,
        }
        if "check_val_every_n_epoch" in self.user_arguments:
            del usual["val_check_interval"]
        if isinstance(self.user_arguments.get("val_check_interval"), float):  # a share of an epoch
            del usual["check_val_every_n_epoch"]
        fixed: dict[str, Any] = {
            "accelerator": self.cluster.device.type,
            "devices": self.cluster.devices,
            "num_nodes": self.cluster.nodes,
            "plugins": [self.cluster.environment, *(plugins if isinstance(plugins, list) else [plugins])],
            "max_steps": steps,
            "callbacks": [*self.user_callbacks, *own_callbacks],
            "logger": [*preflight.loggers_of(self.config), *self._own_loggers(stage.name, self.steps_done)],
        }
        return L.Trainer(**(usual | self.user_arguments | fixed))

    def _own_callbacks(self, stage: Stage, steps: int, advance: Callable[[int], None]) -> list[L.Callback]:
        callbacks: list[L.Callback] = [Progress(self.data, advance, steps_before=self.steps_done)]
        if steps >= _LONG_STAGE and stage.name not in self.model.heads:
            fifth = steps // _VALIDATIONS
            callbacks.append(EarlyHealth(self.data, steps=[fifth, 3 * fifth]))
        if self.cluster.processes > 1:
            callbacks.append(TerminateAtOnce(self.cluster))
        return callbacks

    def _own_loggers(self, stage: str, steps_before: int) -> list[Logger]:
        loggers: list[Logger] = [MetricsFile(self.folder.metrics, stage, steps_before)]
        if self.tracked is not None:
            loggers.append(StageWandbLogger(self.tracked, stage))
        return loggers


def _reset(callback: L.Callback, state: dict[str, Any]) -> None:
    """A ModelCheckpoint takes a state only if that names its own folder, which it chooses in its first fit."""
    folder = {"dirpath": callback.dirpath} if hasattr(callback, "dirpath") else {}
    callback.load_state_dict(copy.deepcopy(state) | folder)
