"""`WorldDataModule`: a dataset's clips, restyled, for any LightningModule."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import lightning as L
import torch
import torch.distributed as dist

from stable_worldmodel._internal.parallel import cores
from stable_worldmodel._internal.settings import Count, ImageShape, Seed, Share, typed
from stable_worldmodel.data.finite import require_finite
from stable_worldmodel.models import Stage, WorldModel
from stable_worldmodel.trainers.appearance import appearance_for, can_redraw
from stable_worldmodel.trainers.config import BatchSize, Frameskip, Workers
from stable_worldmodel.trainers.latents import cache_latents
from stable_worldmodel.trainers.loader import ClipLoader, Consumer
from stable_worldmodel.trainers.observations import spec_for
from stable_worldmodel.trainers.sampler import ClipLayout, ClipSampler
from stable_worldmodel.trainers.source import SIM_STATE, Source, SplitName

USUAL_FRAMES = 4
USUAL_BATCH_SIZE = 64
_MOST_WORKERS = 8


class WorldDataModule(L.LightningDataModule):
    """Clips of a dataset, split by episode into training and validation.

    A batch is what `WorldModel.loss` takes. Each observation is (batch, num_steps, ...), with images as
    channels-last bytes. Between the frames lie `action`, (batch, num_steps - 1, frameskip * action size), and
    `reward` and `terminated`, (batch, num_steps - 1). All are in raw units.

    Args:
        data: the dataset file.
        num_steps: frames in a clip; by default what a WorldModelModule's stage asks for, or else 4.
        frameskip: env steps between frames; by default 5 with pixels or goals, else mostly 1.
        batch_size: clips for each process; by default the stage's batch shared among them, or else 64.
        observations: the columns to read; by default a World's pixels, or else all observations.
        restyle: show frames in a fresh appearance, or without a simulator in random colours.
        restyle_factors: further appearance factors to draw, which the data need not vary: keys, groups or globs.
        restyle_per: `clip` gives all frames of a clip the same appearance.
        validation: the share of episodes held out.
        seed: of the split, the order and the appearances.
        state_column: the column of true states that predictions are scored against.
        image_shape: one side or (height, width), to which images are resized.
        prefer_images: False makes vectors the default observations.
        batches_per_epoch: by default one pass over the clips.
        num_workers: threads that make batches; by default what suits the device.
        model: the name of the model to be trained, for which the env's recipe may have a frameskip of its own.

    Attributes:
        spec: what a model of this data reads and how it acts.
    """

    @typed
    def __init__(
        self,
        data: str | Path,
        num_steps: Count | None = None,
        frameskip: Frameskip | None = None,
        batch_size: BatchSize | None = None,
        *,
        observations: list[str] | None = None,
        restyle: bool = True,
        restyle_factors: list[str] | None = None,
        restyle_per: Literal["frame", "clip"] | None = None,
        validation: Share = 0.05,
        seed: Seed = 0,
        state_column: str | None = None,
        image_shape: ImageShape | None = None,
        prefer_images: bool = True,
        batches_per_epoch: Count | None = None,
        num_workers: Workers | None = None,
        model: str = "",
    ) -> None:
        super().__init__()
        self.num_steps = num_steps
        self.batch_size = batch_size
        self.restyle_per = restyle_per
        self.batches_per_epoch = batches_per_epoch
        self.num_workers = num_workers
        self.stage: Stage | None = None
        self._loaders: dict[SplitName, ClipLoader] = {}
        self._cached_model: WorldModel | None = None
        self._open_source = partial(Source, data, validation, seed, state_column)
        self._make_appearance = partial(appearance_for, restyle=restyle, further_factors=restyle_factors or ())

        self.seed = seed
        self.source = self._open_source()
        self.spec = spec_for(self.source, observations, frameskip, image_shape, prefer_images, model)
        self.sampler = self._new_sampler()
        for episodes in self.source.splits.values():
            require_finite(episodes, self.columns)

    def _new_sampler(self) -> ClipSampler:
        self.source.keep_in_memory([name for name in self.columns if name not in self.spec.images])
        return ClipSampler(self.source, self.spec, self._make_appearance(self.source, self.spec), self.seed)

    @property
    def columns(self) -> list[str]:
        """Those of the dataset that training reads at every step, which leaves out the labels of factors."""
        wanted = ["action", "reward", "terminated", *self.spec.keys, self.source.state_column]
        if can_redraw(self.source, self.spec):
            wanted.append(SIM_STATE)
        return [name for name in self.source.columns if name in wanted]

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process opens the file and makes the simulator for itself."""
        of_this_process = ("source", "sampler", "trainer", "stage", "_cached_model")
        return vars(self) | dict.fromkeys(of_this_process) | {"_loaders": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.source = self._open_source()
        self.sampler = self._new_sampler()

    def train_dataloader(self) -> ClipLoader:
        loader = self._loader("train", length=self.batches_per_epoch)
        loader.repeats = bool(getattr(self.trainer, "overfit_batches", 0))
        return loader

    def val_dataloader(self) -> ClipLoader:
        """The same batches every time, so that a change of the validation loss is the model's."""
        return self._loader("validation", length=None)

    def teardown(self, stage: str) -> None:
        self._stop_loaders()
        self.stage = None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def close(self) -> None:
        """Let go of the file and the simulators."""
        self._stop_loaders()
        self.source.close()

    @property
    def layout(self) -> ClipLayout:
        """What the current stage asks for, where the user has not said otherwise."""
        layout = ClipLayout.of(self.stage) if self.stage else ClipLayout(frames=USUAL_FRAMES)
        return replace(
            layout, frames=self.num_steps or layout.frames, restyle_per=self.restyle_per or layout.restyle_per
        )

    @property
    def clips_per_process(self) -> int:
        if self.batch_size is not None:
            return self.batch_size
        if self.stage is None:
            return USUAL_BATCH_SIZE
        processes = self.trainer.world_size if self.trainer else 1
        return max(self.stage.batch_size // processes, 1)

    @property
    def seconds_waiting(self) -> float:
        """How long the current fit has waited for its training batches."""
        return self._loaders["train"].seconds_waiting

    def cache_latents(self, model: WorldModel, clips: int, progress: bool = False) -> None:
        """Encode enough episodes for cached stages that draw `clips` clips, unless that has been done."""
        if self._cached_model is not model:
            makes_images = bool(self.spec.images)
            consumer = self._consumer(model.device, makes_images, model_is_idle=model.caches_segments)
            cache_latents(self.sampler, model, clips, consumer, progress)
            self._cached_model = model

    def forget_latents(self) -> None:
        self._cached_model = None
        self.sampler.latents.clear()

    def _loader(self, split: SplitName, length: int | None) -> ClipLoader:
        layout = self.layout
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        consumer = self._consumer(device, makes_images=bool(self.spec.images) and not layout.cached)
        if self.trainer is not None:
            consumer = replace(consumer, rank=self.trainer.global_rank, world_size=self.trainer.world_size)
        elif dist.is_available() and dist.is_initialized():  # a loop of the user's own, on several processes
            consumer = replace(consumer, rank=dist.get_rank(), world_size=dist.get_world_size())
        stream = self.stage.name if self.stage else ""
        self._loaders[split] = ClipLoader(self.sampler, layout, split, self.clips_per_process, consumer, length, stream)
        return self._loaders[split]

    def _consumer(self, device: torch.device, makes_images: bool, model_is_idle: bool = False) -> Consumer:
        """Only images gain from more than one thread, since the rest of a batch holds the GIL."""
        if self.num_workers is not None:
            return Consumer(device, workers=self.num_workers)
        own_cores = cores() // (self.trainer.num_devices if self.trainer else 1)
        most_workers = _MOST_WORKERS if makes_images else 1
        if device.type == "cpu" and not model_is_idle:
            return Consumer(device, workers=min(own_cores // 2, most_workers), spares_cores=True)
        return Consumer(device, workers=min(max(own_cores - 1, 2), most_workers))

    def _stop_loaders(self) -> None:
        for loader in self._loaders.values():
            loader.stop()
