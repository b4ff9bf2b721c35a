"""World models behind one interface, and the folders that hold them."""

from stable_worldmodel.models.base import Batch, Losses, Spec, Stage, WorldModel
from stable_worldmodel.models.folder import MODELS, load_model, model_class, save_model

__all__ = [
    "MODELS",
    "Batch",
    "Losses",
    "Spec",
    "Stage",
    "WorldModel",
    "load_model",
    "model_class",
    "save_model",
]
