"""A batch of envs under shifts: reset, step, roll out, collect."""

from stable_worldmodel.world.collect_command import collect
from stable_worldmodel.world.world import World

__all__ = ["World", "collect"]
