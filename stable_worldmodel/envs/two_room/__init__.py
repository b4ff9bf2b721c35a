"""TwoRoom: a disc moves between two rooms through doors in a wall."""

from stable_worldmodel.envs.two_room.env import TwoRoom
from stable_worldmodel.envs.two_room.policies import ExpertPolicy, WanderPolicy

__all__ = ["ExpertPolicy", "TwoRoom", "WanderPolicy"]
