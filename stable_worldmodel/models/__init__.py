"""World models behind one interface, and the folders that hold them."""

from stable_worldmodel.models import adopted as adopted  # imported, so that a card can name its class
from stable_worldmodel.models.arguments import full_arguments
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.building import add_heads, build_model, require_batch_fits
from stable_worldmodel.models.card import (
    Health,
    ModelCard,
    ReferenceFrame,
    Split,
    StageSettings,
    TrainingCost,
    TrainingRun,
)
from stable_worldmodel.models.folder import (
    MODEL_FILES,
    holds_model,
    load_model,
    needs_action_statistics,
    read_card,
    save_model,
    write_model,
)
from stable_worldmodel.models.heads import HEADS
from stable_worldmodel.models.probe import Probe
from stable_worldmodel.models.registry import MODELS, model_class, model_name
from stable_worldmodel.models.spec import Spec, canonical_key
from stable_worldmodel.models.stage import Batch, Losses, Stage

__all__ = [
    "HEADS",
    "MODELS",
    "MODEL_FILES",
    "Batch",
    "Health",
    "Losses",
    "ModelCard",
    "Probe",
    "ReferenceFrame",
    "Spec",
    "Split",
    "Stage",
    "StageSettings",
    "TrainingCost",
    "TrainingRun",
    "WorldModel",
    "add_heads",
    "build_model",
    "canonical_key",
    "full_arguments",
    "holds_model",
    "load_model",
    "model_class",
    "model_name",
    "needs_action_statistics",
    "read_card",
    "require_batch_fits",
    "save_model",
    "write_model",
]
