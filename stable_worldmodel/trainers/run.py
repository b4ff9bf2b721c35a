"""One run of `train`: builds the data module and the model, fits each stage in turn, and writes the folder."""

import time
import warnings
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file

from stable_worldmodel._internal.files import write_text
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain
from stable_worldmodel.data.identity import fingerprint
from stable_worldmodel.episode import LABEL
from stable_worldmodel.models import (
    ModelCard,
    StageSettings,
    TrainingCost,
    TrainingRun,
    WorldModel,
    load_model,
    model_name,
    read_card,
    require_batch_fits,
)
from stable_worldmodel.models.folder import WEIGHTS
from stable_worldmodel.trainers import health, preflight
from stable_worldmodel.trainers.assembly import complete_model, configured_stages, new_model, prepared_stages
from stable_worldmodel.trainers.cards import describing, remembering, signals_of
from stable_worldmodel.trainers.config import TrainConfig
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.fitting import StageFitter
from stable_worldmodel.trainers.folder import RunFolder
from stable_worldmodel.trainers.identity import is_released, with_steps_taken
from stable_worldmodel.trainers.latents import episodes_to_cache
from stable_worldmodel.trainers.observations import reading_of
from stable_worldmodel.trainers.sampler import ClipLayout
from stable_worldmodel.trainers.tracking import new_run_id, wandb_run

if TYPE_CHECKING:
    import wandb

_TRACKED = ("model", "arguments", "spec", "heads", "plan", "training")
_INITIAL_WEIGHTS = "initial weights"
_LEAVE_WEIGHTS_ALONE = ("enable_", "log_", "profiler", "default_root_dir", "num_sanity", "plugins", "strategy")
"""The starts of the names of `trainer_args` that may differ when a run is resumed."""


class Run:
    """Making one checks everything and writes nothing. The model stays on the CPU until each rank has its device."""

    def __init__(self, config: TrainConfig) -> None:
        self.started = time.perf_counter()
        self.config = config
        preflight.check_config(config)
        self.cluster = preflight.cluster_of(config)
        self.folder = RunFolder(config.out)
        self.data = _data_module(config)
        self.initial_weights = _initial_weights(config.model) if isinstance(config.model, WorldModel) else None
        self.model = self._untrained_model()
        self.stages = configured_stages(self.model, self.data, config)
        self._check_stages()
        prepared_stages(self.model)  # noted before the card names the stages to come
        self.model.card = self._card()

    def _untrained_model(self) -> WorldModel:
        config = self.config
        heads = preflight.heads_of(config)
        if not isinstance(config.model, WorldModel):
            return new_model(preflight.model_kind(config), self.data, config.model_args, heads, config.seed)
        complete_model(config.model, self.data, heads, config.seed)
        return config.model

    def _check_stages(self) -> None:
        processes = self.cluster.processes
        for stage in self.stages:
            if stage.batch_size % processes:
                raise ValueError(
                    f"{processes} processes cannot share the {stage.name} stage's batch of {stage.batch_size}."
                )
            for split in self.data.source.splits:
                self.data.sampler.clips(ClipLayout.of(stage), split)  # raises if no episode is long enough

    def _card(self) -> ModelCard:
        before = self.model.card
        card = replace(describing(before, self.data), training=self._training_record(), health=None, cost=None)
        return remembering(card, before)

    def _training_record(self) -> TrainingRun:
        """With the rest of the card, all that makes this run differ from another."""
        arguments = preflight.trainer_arguments(self.config)
        settings = {name: value for name, value in arguments.items() if not name.startswith(_LEAVE_WEIGHTS_ALONE)}
        if self.initial_weights:
            settings[_INITIAL_WEIGHTS] = self.initial_weights
        labels = [name for name in self.data.source.columns if name.startswith(LABEL)]
        return TrainingRun(
            seed=self.config.seed,
            episodes=len(self.data.source.train.lengths),
            data=fingerprint(self.data.source.whole, [*self.data.columns, *labels]),
            stages={
                stage.name: StageSettings(stage.steps, stage.batch_size, stage.learning_rate) for stage in self.stages
            },
            settings=plain(settings),
        )

    def complete(self) -> WorldModel:
        """Start, resume, or find the run finished."""
        with closing(self.data), self.cluster.joined(), ExitStack() as held:
            self.model.to(self.cluster.device)
            for stage in self.stages:
                require_batch_fits(self.model, stage, self.cluster.processes)

            def open_folder() -> bool:
                held.enter_context(self.folder)
                return self.folder.open_run(self.model.card, self.data.source.train, self.config.overwrite)

            if self.cluster.from_leader(open_folder):
                return self._finished_model()
            tracked = held.enter_context(self._wandb_run())
            fitter = StageFitter(self.config, self.model, self.data, self.cluster, self.folder, tracked)
            if fitter.fit_all(self.stages):
                with progress_bar("Checking the model", None, fitter.shows_progress):
                    self._finish(fitter, tracked)
        return self.model.eval()

    def _finished_model(self) -> WorldModel:
        card = self.cluster.from_leader(lambda: read_card(self.folder.path))
        if is_released(card):  # its weights have other names, which `load_model` knows
            return self.cluster.from_leader(lambda: load_model(self.folder.path)).to(self.cluster.device)
        self.model.load_state_dict(self.cluster.from_leader(lambda: load_file(self.folder.path / WEIGHTS)))
        self.model.card = card
        prepared_stages(self.model).update(stage.name for stage in self.stages)
        return self.model.eval()

    def _wandb_run(self) -> AbstractContextManager[wandb.Run | None]:
        if self.config.wandb is None or not self.cluster.is_leader:
            return nullcontext()
        if not self.folder.wandb_id.exists():
            write_text(self.folder.wandb_id, new_run_id())
        run_id = self.folder.wandb_id.read_text("utf-8")
        card = self.model.card
        settings = {name: value for name, value in card.to_json().items() if name in _TRACKED}
        settings["env"] = card.world.env_name if card.world else None
        return wandb_run(self.config.wandb, self.folder.path, job_type="train", config=settings, run_id=run_id)

    def _finish(self, fitter: StageFitter, tracked: wandb.Run | None) -> None:
        """Fit the probe, measure the model's health, and publish."""
        model = self.model.eval()
        sampler = self.data.sampler
        torch.manual_seed(self.config.seed)
        if model.state_probe is not None:
            clips_trained_on = sum(stage.steps * stage.batch_size for stage in self.stages)
            health.fit_probe(model.state_probe, model, sampler, frames=min(health.PROBE_FRAMES, clips_trained_on))
        measures = health.measure_health(model, sampler, model.state_probe)
        diagnosis = health.diagnosed(measures)
        cost = TrainingCost(
            seconds=round(time.perf_counter() - self.started, 1),
            device=self.cluster.device.type,
            processes=self.cluster.processes,
            bf16=fitter.precision.startswith("bf16"),
        )
        cached = fitter.cached_clips(self.stages)
        cached_episodes = episodes_to_cache(self.data.source.train, cached, model.latent_size) if cached else None
        card = with_steps_taken(model.card, fitter.steps_taken)
        signals = signals_of(model, self.stages, self.data)
        model.card = replace(card, health=diagnosis, cost=cost, cached_episodes=cached_episodes, learned_from=signals)

        fitter.log_final(measures)
        if tracked is not None and "decoder" in model.heads and model.predicts:
            from wandb import Image

            tracked.log({"real above, imagined below": Image(health.rollout_picture(model, sampler))})
        self.cluster.from_leader(lambda: self.folder.publish(model))
        if diagnosis.collapsed and self.cluster.is_leader:
            reasons = "; ".join(diagnosis.collapsed)
            warnings.warn(f"The model in {self.config.out} has collapsed: {reasons}.", stacklevel=5)


def _initial_weights(model: WorldModel) -> str:
    """The fingerprint of an instance before this run. One whose run has been paused remembers it."""
    card = model.card
    if card.training is not None and card.cost is None:
        return card.training.settings.get(_INITIAL_WEIGHTS) or model.fingerprint()
    return model.fingerprint()


def _data_module(config: TrainConfig) -> WorldDataModule:
    """A model that has been built already says what it reads."""
    reading = reading_of(config.model)
    return WorldDataModule(
        config.data,
        observations=config.observations or reading.get("observations"),
        frameskip=config.frameskip or reading.get("frameskip"),
        image_shape=config.image_shape or reading.get("image_shape"),
        prefer_images=preflight.model_kind(config).reads_images,
        state_column=config.state_column,
        restyle=config.restyle,
        restyle_factors=config.restyle_factors,
        validation=config.validation,
        seed=config.seed,
        num_workers=config.num_workers,
        model=model_name(preflight.model_kind(config)),
    )
