"""The settings of one training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from stable_worldmodel._internal.settings import between

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

    from stable_worldmodel.models import WorldModel

Frameskip = Annotated[int, between(1, 1000)]
BatchSize = Annotated[int, between(1, 2**20)]
Workers = Annotated[int, between(0, 256)]
Precision = Literal["auto", "bf16", "32"]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The arguments of `train`, which says what they mean and what their defaults are."""

    data: str | Path
    out: str | Path
    model: str | type[WorldModel] | WorldModel
    model_args: Mapping[str, Any] | None
    observations: list[str] | None
    frameskip: int | None
    restyle: bool
    steps: int | None
    batch_size: int | None
    learning_rate: float | None
    heads: list[str] | None
    validation: float
    seed: int
    device: str
    devices: int
    nodes: int
    precision: Precision
    compile: bool
    wandb: str | None
    stop_after: int | None
    overwrite: bool
    progress: bool
    restyle_factors: list[str] | None
    state_column: str | None
    image_shape: int | tuple[int, int] | None
    num_workers: int | None
    trainer_args: Mapping[str, Any] | None
    callbacks: Callback | Sequence[Callback] | None
    logger: Logger | Sequence[Logger] | bool | None
