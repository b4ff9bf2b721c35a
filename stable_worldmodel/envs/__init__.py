"""The envs that a World can run, and what a new one is written with."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports
from stable_worldmodel.envs import builtin_flat as builtin_flat
from stable_worldmodel.envs.mujoco import ids as _mujoco_ids  # noqa: F401
from stable_worldmodel.envs.recipe import ModelRecipe as ModelRecipe
from stable_worldmodel.envs.recipe import Recipe as Recipe
from stable_worldmodel.envs.registry import is_scene_file as is_scene_file
from stable_worldmodel.envs.registry import register as register
from stable_worldmodel.envs.registry import registered as registered
from stable_worldmodel.envs.registry import resolve as resolve
from stable_worldmodel.envs.registry import resolve_typed as resolve_typed

if TYPE_CHECKING:
    from stable_worldmodel.envs.batch import Outcome as Outcome
    from stable_worldmodel.envs.gymnasium_factors import with_factors as with_factors
    from stable_worldmodel.envs.making import make_batch as make_batch
    from stable_worldmodel.envs.making import make_policy as make_policy
    from stable_worldmodel.envs.settings import WorldSettings as WorldSettings
    from stable_worldmodel.envs.simulator import Simulator as Simulator
    from stable_worldmodel.envs.single import make_single as make_single

__getattr__, __dir__ = exports(
    __name__,
    {
        "batch": ["Outcome"],
        "gymnasium_factors": ["with_factors"],
        "making": ["make_batch", "make_policy"],
        "settings": ["WorldSettings"],
        "simulator": ["Simulator"],
        "single": ["make_single"],
    },
    modules=("pusht", "two_room", "classic", "mujoco"),
)
