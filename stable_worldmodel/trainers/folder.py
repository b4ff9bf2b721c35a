"""The model folder while a run is under way.

All that is unfinished lies in `checkpoints/`. The folder's model, if it has one, stays until the new one is whole.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stable_worldmodel._internal.files import replacing, write_json
from stable_worldmodel._internal.outputs import OutputFolder
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.models import MODEL_FILES, ModelCard, WorldModel, holds_model, write_model
from stable_worldmodel.trainers.identity import identity_of, require_same_identity, require_same_run
from stable_worldmodel.trainers.loggers import METRICS_HEADER

METRICS = "metrics.csv"


class RunFolder(OutputFolder):
    """A context manager that locks the folder, so that a second training in it is refused."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, [METRICS, *MODEL_FILES], recognise=_is_ours)
        self.unfinished = self.path / "checkpoints"
        self.metrics = self.unfinished / METRICS
        self._settings = self.unfinished / "settings.json"
        self.wandb_id = self.unfinished / "wandb-id.txt"

    def checkpoint(self, stage: str) -> Path:
        """Lightning's checkpoint of a stage that is under way."""
        return self.unfinished / f"{stage}.ckpt"

    def weights_after(self, stage: str) -> Path:
        return self.unfinished / f"{stage}.finished.pt"

    def require_own_files(self) -> None:
        """Raise if a new run would meet a file that someone else has written."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file; name a folder.")
        self.check()
        if not holds_model(self.path):  # which may be returned as it is
            self._require_own_checkpoints()

    def _require_own_checkpoints(self) -> None:
        is_taken = self.unfinished.is_file() or any(self.unfinished.glob("[!.]*"))
        if is_taken and self._unfinished_run() is None:
            raise ValueError(f"{self.unfinished} holds files of something else; move them, or choose another folder.")

    def open_run(self, card: ModelCard, episodes: EpisodeReader, overwrite: bool) -> bool:
        """Get ready to start or resume the run that the card describes. True if the folder has its finished model.

        Args:
            episodes: those that the run trains on.
        """
        wanted = identity_of(card)
        unfinished = self._unfinished_run()
        if not overwrite:
            if unfinished == wanted:
                return False
            if holds_model(self.path):
                require_same_run(self.path, card, episodes)
                return True
            if unfinished is not None:
                require_same_identity(self.path, unfinished, wanted)
        self._require_own_checkpoints()
        self._remove_unfinished(keep_settings=True)
        write_json(self._settings, wanted)
        return False

    def save_stage(self, stage: str, weights: dict[str, Tensor], steps: int) -> None:
        with replacing(self.weights_after(stage)) as draft:
            torch.save({"weights": weights, "steps": steps}, draft)
        self.checkpoint(stage).unlink(missing_ok=True)

    def publish(self, model: WorldModel) -> None:
        """The model's files and its metrics all take their places, or none does."""
        with self.replacing(remove_others=True) as draft:
            write_model(model, draft)
            shutil.copyfile(self.metrics, draft / METRICS)
        self._remove_unfinished(keep_settings=False)
        with suppress(OSError):  # a callback of the user's has written there too
            self.unfinished.rmdir()

    def _unfinished_run(self) -> dict[str, Any] | None:
        try:
            stored = json.loads(self._settings.read_bytes())
            is_ours = "spec" in stored and isinstance(stored["training"]["stages"], dict)
        except OSError, ValueError, KeyError, TypeError:
            return None
        return stored if is_ours else None

    def _remove_unfinished(self, keep_settings: bool) -> None:
        """Only the files that a run writes. Its settings go last, since they say which those are."""
        stored = self._unfinished_run()
        if stored is None:
            return
        ours = {self.metrics, self.wandb_id}
        for stage in stored["training"]["stages"]:
            ours |= {self.checkpoint(stage), self.weights_after(stage)}
        drafts = set(self.unfinished.glob(".*.tmp"))  # of a run that was killed
        for path in self.unfinished.iterdir():
            if path in ours | drafts:
                path.unlink()
        if not keep_settings:
            self._settings.unlink()


def _is_ours(path: Path) -> bool:
    """For the files of 0.2.0, which no manifest lists."""
    if path.name != METRICS:
        return holds_model(path.parent)
    with path.open("rb") as file:
        return file.readline(100).strip() == ",".join(METRICS_HEADER).encode()
