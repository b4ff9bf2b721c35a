"""The names of models."""

from stable_worldmodel._internal.registry import Registry
from stable_worldmodel.models.base import WorldModel

MODELS: Registry[type[WorldModel]] = Registry("model", base=WorldModel)
MODELS.add("keypoints", "stable_worldmodel.models.keypoints:KeypointModel")
MODELS.add("parts", "stable_worldmodel.models.parts:PartsModel")
MODELS.add("lewm", "stable_worldmodel.models.lewm:LeWM")
MODELS.add("pldm", "stable_worldmodel.models.pldm:PLDM")
MODELS.add("dinowm", "stable_worldmodel.models.dinowm:DinoWM")
MODELS.add("rssm", "stable_worldmodel.models.rssm:RSSM")
MODELS.add("tdmpc2", "stable_worldmodel.models.tdmpc2:TDMPC2")
MODELS.add("ensemble", "stable_worldmodel.models.ensemble:Ensemble")
MODELS.add("gcbc", "stable_worldmodel.models.gcbc:GCBC")
MODELS.add("gciql", "stable_worldmodel.models.gciql:GCIQL")
MODELS.add("gcivl", "stable_worldmodel.models.gcivl:GCIVL")


def model_class(name: str) -> type[WorldModel]:
    """A model by its registered name, or as `module.Class` of a module that is already imported."""
    return MODELS.find(name)


def model_name(kind: type[WorldModel]) -> str:
    """The name under which `model_class` gives the class back."""
    return MODELS.name_of(kind)
