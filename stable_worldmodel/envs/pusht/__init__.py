"""PushT: an agent pushes a block onto a marker."""

from stable_worldmodel.envs.pusht.env import DiscretePushT, PushT
from stable_worldmodel.envs.pusht.policies import ExpertPolicy, PusherPolicy

__all__ = ["DiscretePushT", "ExpertPolicy", "PushT", "PusherPolicy"]
