"""The classes from which an env is written."""

from stable_worldmodel.envs.batch import BatchEnv, Diverged, Options, Outcome
from stable_worldmodel.envs.recipe import ModelRecipe, Recipe
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.envs.views import View
from stable_worldmodel.episode import Arrays

__all__ = ["Arrays", "BatchEnv", "Diverged", "ModelRecipe", "Options", "Outcome", "Recipe", "Simulator", "View"]
