"""The Lightning module: optimizes the named losses of one stage of any model."""

import zlib
from typing import Any

import lightning as L
import torch
from torch import Tensor

from stable_worldmodel.models import Batch, Stage, WorldModel

_WARMUP, _DECAY = 0.03, 0.7


class StageModule(L.LightningModule):
    """Attributes: `losses` holds the last step's terms."""

    def __init__(self, model: WorldModel, stage: Stage, seed: int, compile: bool = False) -> None:
        super().__init__()
        self.model, self.stage, self.seed = model, stage, seed
        self.compute = torch.compile(stage.loss) if compile else stage.loss
        self.losses: dict[str, Tensor] = {}
        model.requires_grad_(False)
        for module in stage.trained:
            module.requires_grad_(True)
        if model in stage.trained:
            model.heads.requires_grad_(False)
        self.trained = [weights for weights in model.parameters() if weights.requires_grad]
        self.set_modes()

    def set_modes(self) -> None:
        self.model.eval()
        for module in self.stage.trained:
            module.train()
        self.model.training = True

    def training_step(self, batch: Batch, index: int) -> Tensor:
        seed = zlib.crc32(f"{self.seed}/{self.stage.name}/{self.global_step}".encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        losses = self.compute(batch)
        self.losses = {name: term.detach() for name, term in losses.items()}
        return torch.stack([term.float() for term in losses.values()]).sum()

    def configure_gradient_clipping(self, *unused: Any, **settings: Any) -> None:
        # Gradients are the same on every rank by now, so all of them stop together.
        if not torch.nn.utils.clip_grad_norm_(self.trained, 1.0, foreach=True).isfinite():
            terms = {name: term.item() for name, term in self.losses.items()}
            raise FloatingPointError(
                f"Training stopped at step {self.global_step} of the {self.stage.name} stage: the loss {terms} or its "
                "gradient is not finite. The last good checkpoint is kept. Check the data for NaNs, or lower the rate."
            )

    def on_train_batch_end(self, *unused: Any) -> None:
        with torch.no_grad():
            self.model.after_step()

    def configure_optimizers(self) -> Any:
        stage = self.stage
        groups: list[dict[str, Any]] = [
            {
                "params": [weights for weights in self.trained if weights.ndim > 1],
                "weight_decay": stage.weight_decay,
            },
            {"params": [weights for weights in self.trained if weights.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, stage.learning_rate, betas=(0.9, 0.98), fused=True)

        def rate(step: int) -> float:
            return min((step + 1) / (_WARMUP * stage.steps), 1, (1 - step / stage.steps) / _DECAY)

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
