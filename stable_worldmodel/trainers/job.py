"""One training run: builds the model for a dataset, fits its stages in turn, and writes its folder."""

import json
import logging
import shutil
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightning as L
import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_only

from stable_worldmodel import checks
from stable_worldmodel.data import column_statistics
from stable_worldmodel.data.provenance import plain, require_same
from stable_worldmodel.files import write_json
from stable_worldmodel.models import Stage, WorldModel, load_model, model_class, save_model
from stable_worldmodel.models.folder import build, full_arguments
from stable_worldmodel.models.heads import HEADS, REACH
from stable_worldmodel.models.running import choose_device, has_fast_bf16
from stable_worldmodel.progress import progress_bar
from stable_worldmodel.trainers import health
from stable_worldmodel.trainers.data import WorldData
from stable_worldmodel.trainers.looks import Looks
from stable_worldmodel.trainers.module import StageModule
from stable_worldmodel.trainers.monitor import Log, Monitor, wandb_run
from stable_worldmodel.trainers.recipes import recipe_for
from stable_worldmodel.trainers.source import Source

_SAMPLE = 512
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
        name = given.model if isinstance(given.model, str) else f"{given.model.__module__}.{given.model.__qualname__}"
        kind = model_class(name)
        full_arguments(kind, given.model_args)

        source = self.source = Source(given.data, given.validation, self.seed)
        recipe = recipe_for(source.world.get("env_name"))
        observations = [given.observations] if isinstance(given.observations, str) else given.observations
        spec = source.spec(observations, 1)
        usual = recipe.frameskip or (5 if spec.image or spec.has_goal else 1)
        frameskip = usual if given.frameskip is None else given.frameskip
        spec = replace(spec, frameskip=checks.whole("frameskip", frameskip, 1, 1000))
        reference = source.reference(spec)
        source.keep_in_memory(["action", "reward", "terminated", *spec.vectors, *["sim_state"] * source.redraws(spec)])
        self.data = WorldData(source, spec, Looks(source, spec, given.restyle), self.seed)

        torch.manual_seed(self.seed)
        default = kind is model_class("parts")
        single = Stage("survey", dict, [], frames=1, plain=True)
        found = kind.survey(spec, lambda: self.data.batch(single, 0, _SAMPLE))
        arguments = full_arguments(kind, recipe.parts if default else None, found, given.model_args)
        probed = source.positions(source.train, np.zeros(1, int)).shape[-1] if source.state_column else 0
        self.model = model = build(
            name, spec, plain(arguments), self._heads((default and recipe.heads) or kind.default_heads), probed
        ).to(self.device)
        scales = self._normalize()
        if spec.image:
            levels = self.data.batch(single, 0, 64)[spec.image].flatten(0, -2).float()
            scales[spec.image] = levels.std(0).round(decimals=1).tolist()
        self.stages, self.own = self._stages(), len(model.stages())

        plan = {**kind.plan, **(recipe.plan if default else {})}
        if "temporal" not in model.heads:
            plan = dict(kind.plan) if plan.get("cost") == "temporal" else plan
        split = source.record()
        model.record |= {
            "plan": plan,
            "world": source.world,
            "state_column": source.state_column,
            "seen": self.data.looks.seen(),
            "scales": scales,
            "reference": reference,
            "training": {
                "seed": self.seed,
                "episodes": len(split["train"]),
                "data": f"{zlib.crc32(json.dumps(split).encode()):08x}",
                "stages": {
                    s.name: {"steps": s.steps, "batch_size": s.batch_size, "learning_rate": s.learning_rate}
                    for s in self.stages
                },
            },
        }
        self.identity = plain(model.record)
        model.record["split"] = split

    def _heads(self, usual: tuple[str, ...]) -> list[str]:
        if self.given.heads is not None:
            return [checks.choose("head", head, HEADS) for head in self.given.heads]
        spec = self.data.spec
        long_enough = min(part.lengths.max() for part in self.source.parts.values()) > REACH * spec.frameskip
        fits = {"temporal": spec.has_goal and long_enough, "decoder": bool(spec.image)}
        fits["proposal"] = fits["temporal"] and not spec.discrete
        return [head for head in usual if fits[head]]

    def _normalize(self) -> dict[str, Any]:
        """Fit the model's normalizers; returns the standard deviation of each vector that it reads."""
        model, spec, part = self.model, self.model.spec, self.source.train
        found = {key: column_statistics(part, key) for key in spec.vectors}
        if found:
            model.vector_normalizer.set(*(np.concatenate([np.ravel(one[i]) for one in found.values()]) for i in (0, 1)))
        if not spec.discrete:
            mean, std, _, _ = column_statistics(part, "action")
            model.action_normalizer.set(np.tile(mean.ravel(), spec.frameskip), np.tile(std.ravel(), spec.frameskip))
        return {key: (one.std * (one.max > one.min)).tolist() for key, one in found.items()}

    def _stages(self) -> list[Stage]:
        given, model = self.given, self.model
        stages = model.stages() + [model.heads[head].stage(model) for head in model.record["heads"]]
        if given.batch_size is not None:
            stages[0] = replace(stages[0], batch_size=checks.whole("batch_size", given.batch_size, 2, 10**6))
        if given.learning_rate is not None:
            stages[0] = replace(stages[0], learning_rate=checks.number("learning_rate", given.learning_rate, 0))
        if given.steps is not None:
            scale = checks.whole("steps", given.steps, 1) / sum(stage.steps for stage in stages)
            stages = [replace(stage, steps=max(round(scale * stage.steps), 1)) for stage in stages]
        for stage in stages:
            for split in self.source.parts:
                self.data.window_ends(stage, split)
            if stage.batch_size % self.ranks:
                raise ValueError(
                    f"{self.ranks} processes cannot share the {stage.name} stage's batch of {stage.batch_size}."
                )
        return stages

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
                require_same(
                    f"{self.out} holds another model",
                    {key: stored.get(key) for key in self.identity},
                    self.identity,
                    advice,
                )
                return path.name == "config.json"
        if self.unfinished.exists() and any(self.unfinished.iterdir()):
            raise ValueError(f"{self.unfinished} holds files of something else; choose another folder.")
        write_json(self.unfinished / "settings.json", self.identity)
        return False

    def run(self) -> WorldModel:
        if self._claim_folder():
            return load_model(self.out, self.device)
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
                        self._fit(stage, int(min(stage.steps, left)), index < self.own, leader)
                    left -= stage.steps
            self.model.eval().requires_grad_(True)
            if leader and left >= 0:
                self._finish()
        finally:
            if run:
                run.finish()
        return self.model

    def _fit(self, stage: Stage, steps: int, watch: bool, leader: bool) -> None:
        model, given, checkpoint = self.model.eval(), self.given, self.unfinished / f"{stage.name}.ckpt"
        if stage.cached:
            clips = sum(other.steps * other.batch_size for other in self.stages if other.cached)
            self.data.fill_cache(model, clips, given.progress and leader)
        if stage.prepare:
            torch.manual_seed(self.seed)
            with torch.no_grad():
                stage.prepare(
                    {key: values.to(self.device) for key, values in self.data.batch(stage, "prepare", _SAMPLE).items()}
                )
        self.data.stage = stage
        with progress_bar(f"Training: {stage.name}", stage.steps, given.progress and leader) as advance:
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
            trainer.fit(module, self.data, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True)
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
            warnings.warn(f"The model in {self.out} has collapsed: {'; '.join(found)}.", stacklevel=4)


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
