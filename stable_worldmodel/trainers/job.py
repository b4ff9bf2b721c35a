"""One training run: fits a model's stages in turn, and writes its folder."""

import json
import logging
import shutil
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightning as L
import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_only

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import write_json
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain, require_same
from stable_worldmodel.models import Stage, WorldModel, load_model, save_model
from stable_worldmodel.models.running import choose_device, has_fast_bf16
from stable_worldmodel.trainers import health
from stable_worldmodel.trainers.assembly import SAMPLE, assemble
from stable_worldmodel.trainers.module import StageModule
from stable_worldmodel.trainers.monitor import Log, Monitor, wandb_run

_OWN_FILES = ("config.json", "model.safetensors", "split.json", "metrics.csv")


class Job:
    """Args: `given` holds the arguments of `train`."""

    def __init__(self, given: SimpleNamespace) -> None:
        self.given, self.out, self.started = given, Path(given.out).expanduser(), time.perf_counter()
        self.leader = getattr(rank_zero_only, "rank", 0) == 0
        self.unfinished = self.out / "checkpoints"
        self.seed, self.device = checks.whole("seed", given.seed), choose_device(given.device)
        self.ranks = checks.whole("devices", given.devices, 1) * checks.whole("nodes", given.nodes, 1)
        precision = checks.choose("precision", str(given.precision), ("auto", "bf16", "32"))
        self.bf16 = has_fast_bf16(self.device) if precision == "auto" else precision == "bf16"
        self.model, self.data, self.stages = assemble(given, self.seed, self.device)
        for stage in self.stages:
            if stage.batch_size % self.ranks:
                raise ValueError(
                    f"{self.ranks} processes cannot share the {stage.name} stage's batch of {stage.batch_size}."
                )
        self.identity = plain({key: value for key, value in self.model.record.items() if key != "split"})

    def _claim_folder(self) -> bool:
        """Whether the folder holds this very model, finished. Another run's files are an error."""
        if not self.leader:
            return (self.out / "config.json").exists() and not self.given.overwrite
        if self.given.overwrite:
            if (self.unfinished / "settings.json").exists():
                shutil.rmtree(self.unfinished)
            for name in _OWN_FILES:
                (self.out / name).unlink(missing_ok=True)
        for path in (self.out / "config.json", self.unfinished / "settings.json"):
            if path.exists():
                stored = json.loads(path.read_bytes())
                advice = "Choose another folder, or pass overwrite to replace it."
                for view in (_origin, lambda record: {key: record.get(key) for key in self.identity}):
                    require_same(f"{self.out} holds another model", view(stored), view(self.identity), advice)
                return path.name == "config.json"
        if self.unfinished.exists() and any(self.unfinished.iterdir()):
            raise ValueError(f"{self.unfinished} holds files of something else; choose another folder.")
        write_json(self.unfinished / "settings.json", self.identity)
        return False

    def run(self) -> WorldModel:
        with closing(self.data.source):
            return load_model(self.out, self.device) if self._claim_folder() else self._train()

    def _train(self) -> WorldModel:
        given, leader = self.given, self.leader
        run = (
            wandb_run(given.wandb, self.out, config=self.identity, job_type="train") if given.wandb and leader else None
        )
        self.log = Log(self.out, run)
        left = np.inf if given.stop_after is None else checks.whole("stop_after", given.stop_after, 1)
        try:
            with _quiet_lightning():
                for index, stage in enumerate(self.stages):
                    if left > 0:
                        self._fit(stage, int(min(stage.steps, left)), index < len(self.model.stages()))
                    left -= stage.steps
            self.model.eval().requires_grad_(True)
            if leader and left >= 0:
                with progress_bar("Checking the model", None, given.progress):
                    self._finish()
        finally:
            if run:
                run.finish()
        return self.model

    def _fit(self, stage: Stage, steps: int, watch: bool) -> None:
        model, given, checkpoint = self.model.eval(), self.given, self.unfinished / f"{stage.name}.ckpt"
        shown = given.progress and self.leader
        if stage.cached:
            clips = sum(other.steps * other.batch_size for other in self.stages if other.cached)
            self.data.fill_cache(model, clips, shown)
        if stage.prepare:
            torch.manual_seed(self.seed)
            with torch.no_grad():
                stage.prepare(
                    {key: values.to(self.device) for key, values in self.data.batch(stage, "prepare", SAMPLE).items()}
                )
        self.data.stage = stage
        with progress_bar(f"Training: {stage.name}", stage.steps, shown) as advance:
            monitor = Monitor(self.data, self.log, checkpoint, advance, watch)
            trainer = L.Trainer(
                accelerator=self.device.type,
                devices=[self.device.index] if self.device.index is not None and self.ranks == 1 else given.devices,
                num_nodes=given.nodes,
                strategy="ddp" if self.ranks > 1 else "auto",
                precision="bf16-mixed" if self.bf16 else "32-true",
                max_steps=steps,
                callbacks=[monitor],
                default_root_dir=self.out,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                use_distributed_sampler=False,
            )
            module = StageModule(model, stage, self.seed, given.compile)
            resumed = checkpoint if checkpoint.exists() else None
            with _usual_stops(trainer):
                trainer.fit(module, self.data, ckpt_path=resumed, weights_only=True)
            monitor.save(trainer)
        model.to(self.device)  # Lightning leaves it on the CPU

    def _finish(self) -> None:
        model = self.model
        probe = model.heads["probe"] if "probe" in model.heads else None  # noqa: SIM401 (ModuleDict has no get)
        torch.manual_seed(self.seed)
        if probe is not None:
            health.fit_probe(probe, model, self.data, min(4096, sum(s.steps * s.batch_size for s in self.stages)))
        measured = health.check(model, self.data, probe)
        self.log("final", sum(stage.steps for stage in self.stages), measured)
        if self.log.run and "decoder" in model.heads and model.predicts:
            import wandb

            self.log.run.log({"real above, imagined below": wandb.Image(health.rollout_picture(model, self.data))})
        model.record["health"] = {**measured, "collapsed": health.symptoms(measured)}
        seconds = round(time.perf_counter() - self.started, 1)
        model.record["cached_episodes"] = self.data.cached_episodes.get("train")
        model.record["cost"] = {
            "seconds": seconds,
            "device": self.device.type,
            "processes": self.ranks,
            "bf16": self.bf16,
        }
        save_model(model, self.out)
        shutil.rmtree(self.unfinished)
        if found := health.symptoms(measured):
            warnings.warn(f"The model in {self.out} has collapsed: {'; '.join(found)}.", stacklevel=5)


def _origin(record: dict[str, Any]) -> dict[str, Any]:
    """What much else in a record follows from, and so is named alone if it differs."""
    return {
        "the env": record.get("world", {}).get("env_name"),
        "the model": record.get("model"),
        "the look of its frames": record.get("seen", {}).get("looks"),
        "the seed": record.get("training", {}).get("seed"),
        "the data's fingerprint": record.get("training", {}).get("data"),
    }


@contextmanager
def _usual_stops(trainer: L.Trainer) -> Iterator[None]:
    """Lightning answers Ctrl-C by leaving the interpreter, and SIGTERM by leaving it as a success."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, handler)  # stopped while it sets up, Lightning leaves Ctrl-C switched off
            raise stop.__context__ from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and tips would repeat for every stage."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
