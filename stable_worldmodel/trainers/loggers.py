"""The loggers that `train` adds to a stage's Trainer, and silence for Lightning's own messages."""

import csv
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

if TYPE_CHECKING:
    from wandb import Run

METRICS_HEADER = ("stage", "step", "name", "value")


class MetricsFile(Logger):
    """Appends to `metrics.csv`, one value a line, so that all stages and resumed runs fit one file.

    Args:
        steps_before: of the earlier stages. The file counts each stage's steps from its start.
    """

    def __init__(self, path: Path, stage: str, steps_before: int = 0) -> None:
        super().__init__()
        self.path = path
        self.stage = stage
        self.steps_before = steps_before

    @property
    def name(self) -> str:
        return "stages"

    @property
    def version(self) -> str:
        return self.stage

    def log_hyperparams(self, *unused: Any, **named: Any) -> None:
        """`config.json` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step_in_stage = max((step or 0) - self.steps_before, 0)
        is_new = not self.path.exists()
        with self.path.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            if is_new:
                writer.writerow(METRICS_HEADER)
            writer.writerows((self.stage, step_in_stage, name, f"{value:.6g}") for name, value in metrics.items())


class StageWandbLogger(WandbLogger):
    """Names its curves `<stage>/<name>`, which gives each stage its own section of the run's page."""

    LOGGER_JOIN_CHAR = "/"

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(experiment=run, prefix=stage)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Its banners and tips would repeat for every stage."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in levels:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)
