"""`WorldModelModule`: the LightningModule that trains any WorldModel."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import lightning as L
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from stable_worldmodel._internal import checks
from stable_worldmodel.models import Batch, Losses, ModelCard, Stage, WorldModel, build_model, model_name
from stable_worldmodel.trainers.assembly import (
    SAMPLE_CLIPS,
    all_stages,
    fit_to_data,
    new_model,
    prepared_stages,
    recipe_plan,
)
from stable_worldmodel.trainers.cards import describing, remembering
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.health import fit_probe
from stable_worldmodel.trainers.joint import JOINT, joint_stage
from stable_worldmodel.trainers.optimizers import as_one_optimizer, usual_optimizer

MAX_GRADIENT_NORM = 1.0


class WorldModelModule(L.LightningModule):
    """Minimizes the sum of a stage's named losses, with every other part of the model frozen.

    It logs `train_loss` and `val_loss`, and each term as `train_<term>` and `val_<term>`.

    Args:
        model: a WorldModel; or its name or class, which is then built to fit the Trainer's WorldDataModule.
        stage: the stage to train, or its name. By default all of the model's own stages train at once.
        model_args: arguments of the model's class.
        learning_rate: the peak rate, in place of the stage's.
        seed: of the weights, if they are made here, and of dropout and the like.
        compile: use torch.compile.

    Attributes:
        model: the WorldModel, from the start of `fit` on.
        keeps_card: whether a fit notes its data on the model's card, and fits its probe anew. `train` does both itself.
    """

    model: WorldModel
    stage: Stage

    def __init__(
        self,
        model: WorldModel | type[WorldModel] | str,
        stage: Stage | str | None = None,
        *,
        model_args: Mapping[str, Any] | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        compile: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(model, WorldModel):
            self.model = model
        elif isinstance(model, nn.Module):
            raise TypeError(f"{type(model).__name__} is no WorldModel. Train it in a LightningModule, then adopt it.")
        self._model_kind: Any = None if isinstance(model, WorldModel) else model
        self._model_args = model_args
        self._asked_stage = stage
        self.learning_rate = learning_rate
        self.seed = seed
        self.compiles = compile
        self.keeps_card = True
        self._frozen: list[nn.Parameter] = []

    # Before the first step

    def setup(self, stage: str) -> None:
        """Lightning's `stage` is "fit" or "validate". It has nothing to do with the model's."""
        data = self._data
        if not hasattr(self, "model"):
            if data is None:
                raise ValueError("A model can be built from its name or class only for a WorldDataModule.")
            self.model = new_model(self._model_kind, data, self._model_args, heads=(), seed=self.seed)
        prepared_stages(self.model)  # noted before the card changes
        self.stage = self._chosen_stage()
        if data is not None:
            fit_to_data(self.model, data)
            data.stage = self.stage
        if data is not None and stage == "fit" and self.keeps_card:
            self._note_on_card(data)
        self._loss = torch.compile(self.stage.loss) if self.compiles else self.stage.loss
        self._trained = self._freeze_the_rest()
        self.save_hyperparameters({"model": self.model.card.model, "stage": self.stage.name, "seed": self.seed})

    def _note_on_card(self, data: WorldDataModule) -> None:
        """So that no evaluation of this model, or of a checkpoint, takes its training episodes for held out."""
        earlier = self.model.card
        plan = earlier.plan or recipe_plan(self.model, data)
        card = replace(describing(earlier, data), plan=plan, training=None, health=None, cost=None)
        self.model.card = remembering(card, earlier)

    @property
    def _data(self) -> WorldDataModule | None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, WorldDataModule) else None

    def _chosen_stage(self) -> Stage:
        stage = self._asked_stage
        if stage is None or stage == JOINT:
            stages = self.model.stages()
            stage = stages[0] if len(stages) == 1 else joint_stage(self.model, prepared_stages(self.model))
        elif isinstance(stage, str):
            by_name = {each.name: each for each in all_stages(self.model)}
            stage = by_name[checks.choose("stage", stage, by_name)]
        return stage if self.learning_rate is None else replace(stage, learning_rate=self.learning_rate)

    def _freeze_the_rest(self) -> list[nn.Parameter]:
        """Returns the parameters to train. Those that the model itself has frozen stay so."""
        in_stage = {weights for module in self.stage.trained for weights in module.parameters()}
        if self.model in self.stage.trained:
            in_stage -= set(self.model.heads.parameters())  # heads have stages of their own
        self._frozen = [weights for weights in self.parameters() if weights.requires_grad and weights not in in_stage]
        for weights in self._frozen:
            weights.requires_grad_(False)
        return [weights for weights in self.parameters() if weights.requires_grad]

    def configure_callbacks(self) -> L.Callback:
        return _TearDownOnError()

    def teardown(self, stage: str) -> None:
        for weights in self._frozen:
            weights.requires_grad_(True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """The stage's own, or the model's `configure_optimizers`, or else AdamW with a schedule that fits the run."""
        if self.stage.optimizer is not None:
            return as_one_optimizer(self.stage.optimizer(self._trained))
        of_model = getattr(self.model, "configure_optimizers", None)
        if of_model is not None and self.stage.name not in self.model.heads:
            return as_one_optimizer(of_model())
        # A fused optimizer would undo float16's loss scaling only after the gradients have been clipped.
        return usual_optimizer(self._trained, self.stage, self._planned_steps(), fused=not self._scales_loss)

    def _planned_steps(self) -> int:
        trainer = self.trainer
        if trainer.max_steps > 0:
            return trainer.max_steps
        if trainer.max_epochs == -1:
            return self.stage.steps
        if self._data is None:
            return int(trainer.estimated_stepping_batches)
        # Lightning's estimate would open the loader before a checkpoint has given it its position.
        self._cache_latents(steps=self.stage.steps)
        batches = len(self._data.train_dataloader())
        limit = trainer.limit_train_batches
        batches = min(batches, limit) if isinstance(limit, int) else int(batches * limit)
        return max((trainer.max_epochs or 1) * math.ceil(batches / trainer.accumulate_grad_batches), 1)

    def _cache_latents(self, steps: int) -> None:
        data = self._data
        if data is not None and self.stage.cached:
            self.model.eval()
            batches = steps * self.trainer.accumulate_grad_batches * self.trainer.world_size
            data.cache_latents(self.model, clips=batches * data.clips_per_process)

    def on_fit_start(self) -> None:
        data = self._data
        self._cache_latents(steps=max(self.trainer.max_steps, self.stage.steps))
        if data is not None and not self.stage.cached and self.stage.name not in self.model.heads:
            data.forget_latents()  # this stage may change the encoder
        if data is not None and self.stage.prepare and self.stage.name not in prepared_stages(self.model):
            self._prepare(data.sampler.sample(data.layout, SAMPLE_CLIPS))
        self._gradient_norms = torch.zeros((), device=self.device)
        self.model.eval()
        for module in self.stage.trained:
            module.train()
        self.model.training = True

    @torch.no_grad()
    def _prepare(self, batch: Batch) -> None:
        assert self.stage.prepare is not None
        self.model.eval()
        self._seed_torch("prepare")
        self.stage.prepare({key: values.to(self.device) for key, values in batch.items()})
        stages = self.model.stages() if self.stage.name == JOINT else []
        prepared_stages(self.model).update(stage.name for stage in [self.stage, *stages])

    def on_validation_start(self) -> None:
        self._cache_latents(steps=self.stage.steps)

    # Steps

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._seed_torch(f"{self.global_step}/{batch_idx % self.trainer.accumulate_grad_batches}")
        terms = self._loss(batch)
        loss = _total(terms)
        if self.logs_this_step:
            self._log_losses("train", loss, terms, batch)
            # With `prog_bar=True`, Lightning would read the value back from the device after every later step too.
            self.trainer.progress_bar_metrics["train_loss"] = loss.item()
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._seed_torch(f"validation/{batch_idx}")
        terms = self.stage.loss(batch)
        self._log_losses("val", _total(terms), terms, batch)

    def _seed_torch(self, purpose: str) -> None:
        """Random draws then depend on the step alone, and a resumed run repeats them."""
        seed = zlib.crc32(f"{self.seed}/{self.stage.name}/{purpose}".encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    @property
    def logs_this_step(self) -> bool:
        """The first and last, and those that loggers write. Logging all would slow small models, and stall a GPU."""
        step = self.global_step + 1
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return step in (1, self.trainer.max_steps) or (every > 0 and step % every == 0)

    def _log_losses(self, prefix: str, loss: Tensor, terms: Losses, batch: Batch) -> None:
        options: dict[str, Any] = {"batch_size": len(batch["action"]), "sync_dist": True}
        self.log(f"{prefix}_loss", loss, **options)
        self.log_dict({f"{prefix}_{name}": term.float() for name, term in terms.items() if name != "loss"}, **options)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """To a norm of 1, unless the Trainer says otherwise. It also watches for gradients that are not finite."""
        limit = MAX_GRADIENT_NORM if gradient_clip_val is None else (gradient_clip_val or math.inf)
        by_value = gradient_clip_algorithm == "value"
        norm = nn.utils.clip_grad_norm_(self._trained, math.inf if by_value else limit)
        if by_value:
            nn.utils.clip_grad_value_(self._trained, limit)
        if not self._scales_loss:  # float16 overflows now and then, and its scaler skips those steps
            self._gradient_norms += norm
        # Reading the sum makes the CPU wait for an accelerator, so there it is read only along with the losses.
        if self.device.type == "cpu" or self.logs_this_step:
            self._require_finite()

    @property
    def _scales_loss(self) -> bool:
        return getattr(self.trainer.precision_plugin, "scaler", None) is not None

    def _require_finite(self) -> None:
        """Gradients are the same on every rank, so all of them stop together."""
        if not math.isfinite(self._gradient_norms.item()):
            raise FloatingPointError(
                f"Training stopped at step {self.global_step} of the {self.stage.name} stage: the loss or its "
                "gradient is not finite. The last good checkpoint is kept. Try a lower learning rate."
            )

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        super().optimizer_step(*arguments, **keywords)
        with torch.no_grad():
            self.model.after_step()

    def on_train_end(self) -> None:
        self._require_finite()
        data = self._data
        probe = self.model.state_probe
        if self.keeps_card and probe is not None and data and data.source.state_size == self.model.card.probed:
            fit_probe(probe, self.model.eval(), data.sampler)  # the latents may have moved

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if hasattr(self, "_gradient_norms"):
            self._require_finite()
        card = replace(self.model.card, model=model_name(type(self.model)))
        checkpoint["world_model"] = {
            "stage": self.stage.name,
            "prepared": sorted(prepared_stages(self.model)),
            "card": card.to_json(),
            "episodes": card.episodes_json(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Builds the model if there is none yet, so that `load_from_checkpoint` needs no data."""
        saved = checkpoint["world_model"]
        card = ModelCard.from_json(saved["card"], saved["episodes"])
        if not hasattr(self, "model"):
            self.model = build_model(card.model, card.spec, card.arguments, card.heads, card.probed)
        if not self.model.card.trained_on:
            self.model.card = card
        elif self.keeps_card:
            self.model.card = remembering(self.model.card, card)
        prepared_stages(self.model).update(saved["prepared"])


class _TearDownOnError(L.Callback):
    """Unfreezes the model, whose frozen parts a later fit would leave untrained, and names a likely cause."""

    def on_exception(self, trainer: L.Trainer, module: L.LightningModule, exception: BaseException) -> None:
        module.teardown("fit")
        frames = getattr(getattr(trainer, "datamodule", None), "num_steps", None)
        stage = getattr(module, "stage", None)
        if isinstance(exception, RuntimeError) and stage is not None and frames not in (None, stage.frames):
            exception.add_note(f"The stage asks for clips of {stage.frames} frames, and num_steps is {frames}.")


def _total(terms: Losses) -> Tensor:
    return torch.stack([term.float() for term in terms.values()]).sum()
